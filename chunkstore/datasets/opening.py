"""Finding the fields of a store: in its manifest or, in another tool's store, among its arrays."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from chunkstore.core import ChunkstoreError, StoreError, UsageError, attributes_of, itemize, with_defaults
from chunkstore.datasets.foreign import all_arrays, foreign_node, foreign_table, hash_layout
from chunkstore.datasets.ome import OmeFields, find_collection, find_ome_fields
from chunkstore.datasets.unpacking import wrap_packed
from chunkstore.fields import Table, open_columns
from chunkstore.formats import with_source_grid
from chunkstore.io import Address, FetchError, bypass_cache
from chunkstore.storage import Manifest, Node, Store, open_store

FieldChoice = Sequence[str] | Mapping[str, str]


@dataclass(frozen=True)
class Origin:
    """Everything needed to open the same table again, as a worker process must."""

    address: Address
    stored_names: Mapping[str, str]  # From each field's name to its stored name or array path.
    manifest: Manifest | None
    level: int | None = None  # The resolution, if it was opened as OME-Zarr images.
    notes: tuple[str, ...] = ()
    unpack: bool = True


def parse_field_choice(fields: FieldChoice) -> dict[str, str]:
    if isinstance(fields, str) or not hasattr(fields, "__iter__"):
        raise UsageError(f"fields is a list of names, such as [{fields!r}], or a map from new name to stored name")
    pairs = list(fields.items()) if isinstance(fields, Mapping) else [(name, name) for name in fields]
    if not pairs or not all(isinstance(name, str) for pair in pairs for name in pair) or len(dict(pairs)) < len(pairs):
        raise UsageError(f"fields must name at least one field, each once and as text, not {fields!r}")
    return dict(pairs)


def no_such_field(name: str, store_name: str, known: Mapping[str, object]) -> UsageError:
    return UsageError(f"{store_name} has no field {name!r}; it has {itemize(map(repr, known), 20)}")


def open_table(
    address: Address,
    fields: FieldChoice | None,
    as_of: Manifest | None = None,
    level: int | None = None,
    unpack: bool = True,
) -> tuple[Table, Origin]:
    """Open a store's fields. `as_of` is the manifest from an earlier opening, so that later appends stay hidden."""
    try:
        return _open_table(address, fields, as_of, level, unpack)
    except ChunkstoreError as error:
        if address.cache_dir is None or isinstance(error, FetchError):
            raise
    with bypass_cache():  # A corrupt response in the cache could cause any error, in every later run.
        return _open_table(address, fields, as_of, level, unpack)


def _open_table(
    address: Address, fields: FieldChoice | None, as_of: Manifest | None, level: int | None, unpack: bool
) -> tuple[Table, Origin]:
    stored_names = None if fields is None else parse_field_choice(fields)
    with open_store(address) as store:
        manifest = store.manifest
        if as_of is not None:
            if manifest is None or as_of.digest not in (manifest.digest, *manifest.earlier):
                raise StoreError(f"{store.name} has been replaced since this dataset was opened; open it again")
            manifest = as_of
        if ome := open_ome(store, stored_names, level):
            table, origin = _ome_table(store, ome, Origin(address, stored_names or {}, None, int(level or 0)))
            return replace(table, watch=store.watch()), origin
        if manifest is None:
            stored_names = stored_names or all_arrays(store)
            table = foreign_table(store, stored_names, unpack)
        else:
            known = {name: name for name in manifest.fields}
            by_path = {record.path: name for name, record in manifest.fields.items()} | known
            stored_names = {new: by_path.get(old, old) for new, old in (stored_names or known).items()}
            stored_names = with_source_grid(stored_names, known)
            table = _own_table(store, manifest, stored_names, unpack)
        return replace(table, watch=store.watch()), Origin(address, stored_names, manifest, unpack=unpack)


def stamp_of(origin: Origin) -> str:
    """A stamp that changes when any chunk of the chosen fields does. It checks their files, but reads no data."""
    with open_store(origin.address) as store:
        if origin.level is not None and (ome := open_ome(store, None, origin.level)):
            return store.stamp([each.node.path for sources in ome.sources.values() for each in sources])
        names = () if store.manifest else origin.stored_names.values()
        return store.stamp([foreign_node(store, name).path for name in names])


def _own_table(store: Store, manifest: Manifest, stored_names: Mapping[str, str], unpack: bool) -> Table:
    if unknown := [old for old in stored_names.values() if old not in manifest.fields]:
        raise no_such_field(unknown[0], store.name, manifest.fields)
    columns = open_columns(store, {new: manifest.fields[old] for new, old in stored_names.items()}, manifest.length)
    for name, column in columns.items():
        columns[name] = wrap_packed(column, attributes_of(column.field), unpack, f"{name!r} in {store.name}")
    return Table(store.name, manifest.length, columns, manifest.digest, store.is_remote)


def open_ome(store: Store, stored_names: Mapping[str, str] | None = None, level: int | None = None) -> OmeFields | None:
    """The store as OME-Zarr fields. None if it is not OME-Zarr, or if `stored_names` are all paths of arrays."""
    collection = find_collection(store)
    if level is not None:
        if isinstance(level, bool) or not isinstance(level, numbers.Integral):
            raise UsageError(f"level is a whole number, with 0 for the finest resolution, not {level!r}")
        if collection is None:
            raise UsageError(f"{store.name} is not an OME-Zarr image or plate (0.4 or 0.5), so it has no levels")
    paths = stored_names.values() if stored_names and level is None else ()
    if collection is None or (paths and all(_is_array(store, path) for path in paths)):
        return None
    return find_ome_fields(collection, int(level or 0))


def _is_array(store: Store, path: str) -> bool:
    node = store.backend.node("/" + path.strip("/"))
    return node is not None and (node.shape is not None or bool(node.fault))


def _ome_table(store: Store, ome: OmeFields, origin: Origin) -> tuple[Table, Origin]:
    reasons = {name: f"the label image {name!r} cannot be a mask: {reason}" for name, reason in ome.left_out.items()}
    for name in origin.stored_names.values():
        if name not in ome.fields:
            raise StoreError(reasons[name]) if name in reasons else no_such_field(name, store.name, ome.fields)
    if not origin.stored_names:
        notes = tuple(f"in {store.name}, {reason}; it is left out" for reason in reasons.values())
        origin = replace(origin, stored_names={name: name for name in ome.fields}, notes=notes)
    columns = {name: ome.column(stored_name) for name, stored_name in origin.stored_names.items()}
    identity = hash_layout([each.node for each in ome.sources["image"]], "as images")
    return Table(store.name, ome.length, columns, identity, store.is_remote), origin


def nodes_of(store: Store) -> list[Node]:
    """Every group and array; or, on a server that cannot list, the arrays that OME-Zarr metadata names."""
    try:
        return store.backend.tree()
    except StoreError:
        if (collection := find_collection(store)) is None:
            raise
        return collection.arrays()


def override_fields(table: Table, roles: Mapping[str, str] | None, axes: Mapping[str, str] | None) -> Table:
    columns = dict(table.columns)
    for option, values in (("role", roles), ("axes", axes)):
        if values is not None and not isinstance(values, Mapping):
            raise UsageError(f"give the {option} by field, as in {{'image': {values!r}}}")
        for name, value in (values or {}).items():
            if name not in columns:
                raise no_such_field(name, table.name, columns)
            field = columns[name].field
            try:
                field = replace(field, role=value) if option == "role" else replace(field, axes=value)
            except UsageError as error:
                raise UsageError(f"field {name!r}: {error}") from None
            columns[name] = replace(columns[name], field=with_defaults(name, field))
    return replace(table, columns=columns)

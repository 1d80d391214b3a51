"""Whether the values of new image files mean what those of the store do."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from chunkstore.core import DataError, Decoding, Field, traits_of
from converters.inputs import Entry
from converters.report import Report


def is_displayed(stored: Mapping[str, Field], kept: Decoding | None = None) -> bool:
    """Whether a store is known to convert inverted, YCbCr and packed values. `kept` is for an encoded field."""
    return kept.as_displayed if kept else any(traits_of(field).as_displayed for field in stored.values())


def check_values_match(affected: Sequence[Entry], store_converts: bool, keeps_stored_values: bool) -> None:
    """`affected` are the files whose values --stored-values decides."""
    if not affected or store_converts != keeps_stored_values:
        return
    found = f"{affected[0]} stores inverted, YCbCr or packed values"
    if store_converts:
        raise DataError(f"{found}, which the store holds converted; leave out --stored-values")
    raise DataError(
        f"{found}, and the store holds any such values as their files do; convert all the files anew, as SOURCEs "
        "of one conversion with --overwrite, or pass --stored-values to append these unconverted"
    )


def with_stored_nodata(name: str, field: Field, stored: Mapping[str, Field], report: Report) -> Field:
    """A store that does not say how its files were read may hold the same no-data value, unrecorded."""
    if field.nodata is None or stored[name].nodata is not None or is_displayed(stored):
        return field
    report.note(
        f"the store records no no-data value for {name!r}, so {field.nodata} counts as a value; "
        "to record it, convert all the files anew"
    )
    return replace(field, nodata=None)

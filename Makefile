PYTHON ?= python3
ARGS ?=
# Which tests `make test` runs. Empty means all.
MARKS ?= not slow
# Beside the tests of storage, these use the command line, the decoders, obstore, Dask and the other dependencies.
FLOOR_TESTS = tests/cli/test_help.py tests/formats/test_formats.py tests/formats/test_jpeg.py tests/test_floors.py \
	tests/io/test_any_python.py tests/io/test_web_servers.py tests/transforms/test_objects.py \
	tests/converters/labels/test_missing.py tests/converters/labels/test_workbooks.py \
	tests/converters/volumes/test_dicom.py tests/converters/volumes/test_nifti.py \
	tests/converters/test_distributed.py::test_masks_and_stacks_are_written_by_workers_too
KERNELS = $(wildcard chunkstore/pixels/kernels/*)

.PHONY: demo docs test test-frameworks test-lowest test-conda test-wheel test-kernels wheels lint bench
.PRECIOUS: .venv-%/ready

demo: .venv-demo/ready
	rm -rf build/demo
	.venv-demo/bin/python examples/make_cells.py build/demo/cells
	.venv-demo/bin/chunkstore convert build/demo/cells build/demo/cells.h5 --compression zstd
	.venv-demo/bin/chunkstore inspect build/demo/cells.h5 --stats
	.venv-demo/bin/python examples/stream.py build/demo/cells.h5

# Many tests start an interpreter, which would otherwise compile the source anew where bytecode is not saved.
# OpenMP's idle threads spin, and would take the core of the other test process.
test: .venv-test/ready
	.venv-test/bin/python -m compileall -q chunkstore converters
	OMP_NUM_THREADS=1 .venv-test/bin/python -m pytest --numprocesses 2 --dist loadfile -m "$(MARKS)" $(ARGS)

# Each framework in a process of its own, since their native libraries can clash.
test-frameworks: .venv-frameworks/ready
	for name in tensorflow jax paddle; do \
		.venv-frameworks/bin/python -c "import $$name" && \
		.venv-frameworks/bin/python -m pytest tests/loading/test_frameworks.py tests/test_examples.py -k $$name $(ARGS) || exit; \
	done
	.venv-frameworks/bin/python -c "import accelerate, lightning, transformers"
	.venv-frameworks/bin/python -m pytest tests/loading/trainers tests/test_examples.py tests/test_docs.py -k "trainers or lightning or transformers" $(ARGS)
	.venv-frameworks/bin/python -m pytest tests/storage/test_format.py tests/writing/test_writer.py tests/test_compatibility.py $(ARGS)

# The oldest version of each dependency, with tests that use it. The direct reader depends most on what they do.
test-lowest: .venv-lowest/ready
	.venv-lowest/bin/python -m pytest tests/storage tests/inspection tests/test_compatibility.py \
		--ignore tests/storage/test_crashes.py $(ARGS)
	.venv-lowest/bin/python -m pytest $(FLOOR_TESTS) $(ARGS)

test-conda: .venv-test/ready
	bash .ci/check-conda $(ARGS)

test-wheel: .venv-test/ready
	bash .ci/check-wheel .venv-test/bin/python

# For each level of x86-64 that this processor has, and for ARM under qemu.
test-kernels: .venv-test/ready
	bash .ci/check-kernels .venv-test/bin/python $(ARGS)

# For Linux, macOS and Windows, on any of them.
wheels: .venv-test/ready
	for platform in $$(.venv-test/bin/python -c "import hatch_build; print(*hatch_build.PLATFORMS)"); do \
		CHUNKSTORE_PLATFORM=$$platform .venv-test/bin/python -m build --wheel || exit; \
	done

docs: .venv-docs/ready
	PATH="$(CURDIR)/.venv-docs/bin:$$PATH" mkdocs build

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/clang-format --dry-run --Werror $(KERNELS)
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

bench: .venv-bench/peers
	.venv-bench/bin/python -m benchmarks $(ARGS)

# A peer that does not install is reported as missing. FFCV needs OpenCV's and TurboJPEG's headers.
.venv-bench/peers: .venv-bench/ready
	-.venv-bench/bin/pip install --quiet --no-deps --no-build-isolation ffcv
	-.venv-bench/bin/pip install --quiet --no-deps litdata
	-.venv-bench/bin/pip install --quiet nvidia-dali-cuda120
	touch $@

# Installing the project compiles its kernels.
.venv-%/ready: requirements/%.txt pyproject.toml hatch_build.py $(KERNELS)
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --requirement $<
	touch $@

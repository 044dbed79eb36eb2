"""The processor at hand, and compiling for it.

Machine code is kept beside Python's own compiled files, under a digest of all that it depends on.
Where that folder cannot be written, each process compiles for itself.
"""

import ctypes
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from llvmlite import binding

_NEEDED_FEATURES = ("avx2", "fma", "f16c")
_KEPT_IN = Path(cache_from_source(__file__)).parent
_DIGEST_BYTES = sha256().digest_size

# They own the machine code. None is ever freed: the garbage collector could free an engine's
# context before the engine, which crashes.
_engines: list[Any] = []


@cache
def processor() -> tuple[str, dict[str, bool]]:
    """Return LLVM's name for this processor, and its features."""
    try:
        return binding.get_host_cpu_name(), dict(binding.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot list them on every system
        return "", {}


def vector_bytes() -> int:
    """Return the size of a vector register, or 0 on a processor that the loops do not suit."""
    features = processor()[1]
    if not all(features.get(name) for name in _NEEDED_FEATURES):
        return 0
    return 64 if features.get("avx512vl") else 32


def multiplies_bytes() -> bool:
    """Say whether the processor has `Code.add_byte_products`."""
    return processor()[1].get("avx512vnni" if vector_bytes() == 64 else "avxvnni", False)


def address_of(function: Any) -> int:
    """Return where a compiled function starts, for `Code.call`."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def machine_code(text: str, *, name: str, arguments: int) -> Callable[..., int]:
    """Return a function of 64-bit integers, given in LLVM's language. It runs without the GIL."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, (model, features) = binding.get_process_triple(), processor()
    flags = ",".join(("+" if has else "-") + feature for feature, has in sorted(features.items()))
    target = binding.Target.from_triple(triple)
    machine = target.create_target_machine(cpu=model, features=flags, opt=1, jit=True)
    key = sha256(repr((text, triple, model, flags, binding.llvm_version_info)).encode())
    path = _KEPT_IN / f"loop-{key.hexdigest()[:32]}.o"

    context = binding.create_context()
    compiled = _load(path)
    if compiled is None:
        module = binding.parse_assembly(text, context)
        # The loops are written as they should run, but their variables are not yet in registers.
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        options = binding.create_pipeline_tuning_options()
        passes.run(module, binding.create_pass_builder(machine, options))
        module.triple, module.data_layout = triple, str(machine.target_data)
        compiled = machine.emit_object(module)
        _save(path, compiled)
    engine = binding.create_mcjit_compiler(binding.parse_assembly("", context), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(compiled))
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arguments)
    _engines.append(engine)
    return signature(engine.get_function_address(name))


def _load(path: Path) -> bytes | None:
    """Return the machine code in a file, unless that is absent or damaged."""
    try:
        kept = path.read_bytes()
    except OSError:
        return None
    digest, compiled = kept[:_DIGEST_BYTES], kept[_DIGEST_BYTES:]
    return compiled if sha256(compiled).digest() == digest else None


def _save(path: Path, compiled: bytes) -> None:
    """Keep machine code for later processes, which may be writing the same file."""
    unfinished = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        try:
            unfinished.write_bytes(sha256(compiled).digest() + compiled)
            os.replace(unfinished, path)
        finally:
            unfinished.unlink(missing_ok=True)

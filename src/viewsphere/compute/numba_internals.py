"""Every use of numba's and llvmlite's private interfaces. Importing this fails if they are not as it expects."""

from collections.abc import Sequence
from typing import Any

import llvmlite
import numba
from llvmlite import ir

# pyproject.toml admits the same releases. To raise them, read each use below against the new source.
TESTED = {"numba": "0.68", "llvmlite": "0.50"}


def check_releases(versions: dict[str, str]) -> None:
    """A private interface can keep its name and change its meaning, and kernels would then compute nonsense."""
    for name, version in versions.items():
        if not version.startswith(f"{TESTED[name]}."):
            raise ImportError(
                f"viewsphere relies on the internals of {name} {TESTED[name]}, and {version} is installed. "
                f'Run: pip install "{name}=={TESTED[name]}.*"'
            )


check_releases({"numba": numba.__version__, "llvmlite": llvmlite.__version__})

from numba.core import cgutils, event, serialize  # noqa: E402
from numba.core.caching import NullCache  # noqa: E402
from numba.core.codegen import get_host_cpu_features  # noqa: E402
from numba.core.compiler import CompileResult  # noqa: E402
from numba.core.runtime import rtsys  # noqa: E402
from numba.misc.appdirs import user_cache_dir as user_cache_dir  # noqa: E402

# numba sets its options as it is imported, where the type checker cannot see them.
config: Any = numba.config
Cache: Any = NullCache
POINTER = ir.PointerType()
"""Opaque: each load and step through it states the type."""

# numba refuses an option that it does not know.
CALLED_FROM_PYTHON: dict[str, Any] = {"no_cfunc_wrapper": True}
CALLED_FROM_KERNELS: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def set_cache(kernel: Any, cache: Any) -> None:
    if not isinstance(kernel._cache, NullCache):
        raise TypeError("numba no longer keeps a kernel's cache where viewsphere replaces it.")
    kernel._cache = cache


def processor(context: Any) -> tuple:
    """What the compiled code depends on."""
    return context.codegen().magic_tuple()


def has_avx512() -> bool:
    """Whether kernels are compiled for it."""
    features = config.CPU_FEATURES if config.CPU_FEATURES is not None else get_host_cpu_features()
    return "+avx512bw" in features.split(",")


def options_of(kernel: Any) -> dict[str, Any]:
    return kernel.targetoptions


def serialised(compiled: Any) -> bytes | None:
    """For `rebuilt`, after unpickling. None if it holds addresses that are this process's alone."""
    if compiled.library.has_dynamic_globals:
        return None
    *parts, environments = compiled._reduce()
    # Those of numba's own routines are empty, and to restore them would import the routines.
    needed = tuple(one for one in environments if one.consts or not one.globals["__name__"].startswith("numba."))
    return serialize.dumps((*parts, needed))


def rebuilt(context: Any, parts: tuple) -> Any:
    rtsys.initialize(context)
    return CompileResult._rebuild(context, *parts)


def compilation_listener(on_start: Any) -> Any:
    """A context within which `on_start()` is called before each compilation."""

    class Listener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            on_start()

        def on_end(self, _: event.Event) -> None:
            pass

    return event.install_listener("numba:compile", Listener())


def members(builder: ir.IRBuilder, values: ir.Value) -> list[ir.Value]:
    """Of a tuple."""
    return cgutils.unpack_tuple(builder, values)


def declared(builder: ir.IRBuilder, kind: ir.FunctionType, name: str) -> ir.Function:
    return cgutils.get_or_insert_function(builder.module, kind, name)


def item_pointer(context: Any, builder: ir.IRBuilder, kind: Any, array: ir.Value, indices: Sequence[ir.Value]) -> Any:
    """To an array's item, or with no indices to its first."""
    fields = context.make_array(kind)(context, builder, array)
    typed = cgutils.get_item_pointer(context, builder, kind, fields, indices) if indices else fields.data
    # llvmlite holds numba's typed pointer equal to an opaque one, and its own `bitcast` would do nothing.
    return _inserted(builder, ir.instructions.CastInstr(builder.block, "bitcast", typed, POINTER))


def pointers_at(builder: ir.IRBuilder, start: ir.Value, element: ir.Type, positions: ir.Value) -> ir.Value:
    """A vector of pointers, from a vector of positions."""
    pointers = builder.gep(start, [positions], source_etype=element)
    # llvmlite does not know that a vector of indices gives a vector of pointers.
    pointers.type = ir.VectorType(POINTER, positions.type.count)
    return pointers


def zero_on_stack(builder: ir.IRBuilder, kind: ir.Type) -> ir.Value:
    """A pointer to it."""
    typed = cgutils.alloca_once(builder, kind, zfill=True)
    return _inserted(builder, ir.instructions.CastInstr(builder.block, "bitcast", typed, POINTER))


def frozen(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """LLVM's `freeze`, for which llvmlite has no method."""
    return _inserted(builder, ir.instructions.Instruction(builder.block, value.type, "freeze", [value]))


def _inserted(builder: ir.IRBuilder, instruction: ir.Instruction) -> ir.Value:
    builder._insert(instruction)
    return instruction

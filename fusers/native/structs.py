"""Structs: how compiled code gets many arrays for the price of one argument."""

import ctypes
import inspect
import operator
import typing
from typing import Annotated, Any, ClassVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import imputils, types
from numba.core.typing import templates
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numpy.typing import NDArray

Floats = Annotated[NDArray[np.float64], types.float64[::1]]
FloatRows = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Ints = Annotated[NDArray[np.int64], types.int64[::1]]
IntRows = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Keys = Annotated[NDArray[np.uint64], types.uint64[::1]]
# The address of an array that a function reaches in no other way, as with `restrict` in C.
OwnFloats = Annotated[Any, types.CPointer(types.float64)]
OwnInts = Annotated[Any, types.CPointer(types.int64)]

WORD = ir.IntType(64)


class Struct:
    """Named numbers, arrays and other structs, which compiled code takes as one pointer.

    Declare the fields as annotations: `int`, `float`, an array alias from this file, or a
    `Struct`. Both sides may assign numbers; only Python assigns the rest, and keeps them alive.
    Compiled code turns an address back into a struct with the intrinsic `at` of its class.
    """

    _numba_type_: ClassVar[Any]
    at: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        hints = typing.get_type_hints(cls, include_extras=True)
        fields = tuple((name, numba_type(hints[name])) for name in inspect.get_annotations(cls))
        kind = cls._numba_type_ = StructType(cls.__name__, fields)
        for name, (offset, member) in kind.fields.items():
            setattr(cls, name, _field(name, offset, member))
        cls.at = intrinsic(lambda context, address: (kind(types.int64), lambda c, b, s, a: a[0]))

    def __init__(self, **values: Any) -> None:
        self._words = (ctypes.c_int64 * self._numba_type_.size)()
        self._floats = (ctypes.c_double * len(self._words)).from_buffer(self._words)
        self.address = ctypes.addressof(self._words)
        for name, value in values.items():
            setattr(self, name, value)


def _field(name: str, offset: int, kind: Any) -> property:
    if isinstance(kind, types.Number):
        view = operator.attrgetter("_words" if kind == types.int64 else "_floats")
        return property(
            lambda self: view(self)[offset],
            lambda self, value: view(self).__setitem__(offset, value),
        )
    dtype = np.dtype(kind.dtype.name) if isinstance(kind, types.Array) else None

    def assign(self: Struct, value: Any) -> None:
        if dtype is None:
            words = [value.address]
        elif value.dtype == dtype and value.ndim == kind.ndim and value.flags.c_contiguous:
            words = [value.ctypes.data, *value.shape]
        else:
            raise TypeError(f"{name} must be a contiguous {kind.ndim}-d array of {dtype}")
        self._words[offset : offset + len(words)] = words
        vars(self)[name] = value

    return property(lambda self: vars(self)[name], assign)


def numba_type(hint: Any) -> Any:
    if typing.get_origin(hint) is Annotated:
        return hint.__metadata__[0]
    return {int: types.int64, float: types.float64, None: types.none}.get(hint) or hint._numba_type_


class StructType(types.Type):
    """A `local` struct is one that compiled code has made on its stack."""

    def __init__(self, name: str, fields: tuple[tuple[str, Any], ...], local: bool = False) -> None:
        self.fields, self.size, self.local = {}, 0, local
        for field, kind in fields:
            self.fields[field] = self.size, kind
            self.size += 1 + getattr(kind, "ndim", 0)
        super().__init__(name)


@register_model(StructType)
class AddressModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, WORD)


@unbox(StructType)
def _unbox_struct(kind: Any, struct: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(struct, "address")
    value = c.pyapi.long_as_longlong(address)
    c.pyapi.decref(address)
    return NativeValue(value)


@templates.infer_getattr
class _StructFields(templates.AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: Any, name: str) -> Any:
        return struct.fields[name][1] if name in struct.fields else None


def _pointer(builder: Any, address: Any, offset: int, kind: Any = WORD) -> Any:
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [WORD(offset)])


@imputils.lower_getattr_generic(StructType)
def get_field(context: Any, builder: Any, struct: Any, address: Any, name: str) -> Any:
    offset, kind = struct.fields[name]
    if isinstance(kind, types.IntegerLiteral):  # Only a local struct has constants.
        return WORD(kind.literal_value)
    if isinstance(kind, types.Number):
        return builder.load(_pointer(builder, address, offset, context.get_value_type(kind)))
    data, *shape = words = [
        builder.load(_pointer(builder, address, offset + i))
        for i in range(1 + getattr(kind, "ndim", 0))
    ]
    # Compiled code cannot assign these, so LLVM may keep them in registers.
    for word in () if struct.local else words:
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return make_array(context, builder, kind, data, shape) if shape else data


def make_array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """A contiguous array of 8-byte numbers that owns no memory."""
    model = context.data_model_manager[kind]
    array = ir.Constant(model.get_value_type(), None)
    at_data, at_shape, at_strides = map(model.get_field_position, ("data", "shape", "strides"))
    data = builder.inttoptr(data, array.type.elements[at_data]) if data.type == WORD else data
    array = builder.insert_value(array, data, at_data)
    array = builder.insert_value(array, WORD(8), model.get_field_position("itemsize"))
    count = None
    for axis in reversed(range(len(shape))):
        stride = WORD(8) if count is None else builder.mul(count, WORD(8))
        array = builder.insert_value(array, shape[axis], [at_shape, axis])
        array = builder.insert_value(array, stride, [at_strides, axis])
        count = shape[axis] if count is None else builder.mul(count, shape[axis])
    return builder.insert_value(array, count, model.get_field_position("nitems"))


@imputils.lower_setattr_generic(StructType)
def _set_field(context: Any, builder: Any, sig: Any, args: Any, name: str) -> None:
    offset, kind = sig.args[0].fields[name]
    if not isinstance(kind, types.Number):
        raise numba.TypingError(f"{name} cannot be replaced; assign to its elements")
    value = context.cast(builder, args[1], sig.args[1], kind)
    builder.store(value, _pointer(builder, args[0], offset, value.type))


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any = np.float64) -> Any:
    """Zeros that start a cache line, so that no vector of them lies across two."""
    room = np.zeros(np.prod(shape) + 7, dtype)
    return room[-room.ctypes.data // 8 % 8 :][: len(room) - 7].reshape(shape)

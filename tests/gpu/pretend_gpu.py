"""A device whose tensors hold real data on the CPU, and which refuses the mixes that CUDA refuses.

Torch cannot forget a device, so this is only for a process of its own.
"""

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
NAME = "pretend"
backend_registration._setup_privateuseone_for_python_backend(NAME)
DEVICE = torch.device(NAME, 0)
COPIES = (aten.copy_, aten._to_copy, aten._foreach_copy_, aten._has_compatible_shallow_copy_type)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Elsewhere(torch.Tensor):
    """Says that it is on `DEVICE`. Its values are in `held`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        made = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=DEVICE)
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})

    @property
    def data(self):
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def tolist(self):
        return self.held.tolist()

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def __repr__(self):
        return f"Elsewhere({self.held})"


class Factories(TorchDispatchMode):
    """Catches the operations that name the device and have no tensor on it."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})


def run(operation, args, kwargs):
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
    reads = any(isinstance(one, Elsewhere) for one in tensors)
    target = kwargs.get("device")
    lands = reads if target is None else target.type == NAME
    if not (reads or lands):
        return operation(*args, **kwargs)
    if reads and operation.overloadpacket not in COPIES:
        refuse_mixes(operation, args, tensors)
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} got a generator of the CPU for a tensor on {DEVICE}.")
    if target is not None:
        kwargs = {**kwargs, "device": torch.device("cpu")}
    args, kwargs = tree_map(held_by, (args, kwargs))
    given = {id(held_by(one)): one for one in tensors}

    def wrapped(one):
        if not isinstance(one, torch.Tensor):
            return one
        if operation._schema.is_mutable and id(one) in given:
            return given[id(one)]
        return Elsewhere(one) if lands else one

    return tree_map(wrapped, operation(*args, **kwargs))


def held_by(one):
    return one.held if isinstance(one, Elsewhere) else one


def refuse_mixes(operation, args, tensors):
    """CUDA reads a single number from the CPU, and indices into a tensor of its own."""
    indices = args[1] if operation.overloadpacket in INDEXING and isinstance(args[0], Elsewhere) else ()
    for one in tensors:
        written = operation._schema.is_mutable and one is args[0]
        if not isinstance(one, Elsewhere) and (one.ndim or written) and not any(one is i for i in indices):
            raise RuntimeError(f"{operation} mixes tensors on {DEVICE} and on the CPU.")


# torch.tensor() hides its copy from Python's dispatch.
kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
kernels.impl(
    "empty_strided",
    lambda size, stride, dtype, **_: Elsewhere(torch.empty_strided(size, stride, dtype=dtype)),
)
kernels.impl(
    "_copy_from", lambda source, target, _=False: (held_by(target).copy_(held_by(source)), target)[1]
)

"""A simulated accelerator for a CPU build of PyTorch. Importing it changes the process for good.

Its tensors hold real values. It refuses mixed devices as CUDA does, applies CUDA's autocast lists, and records each
host sync. It models no streams or pinned memory, and uses private parts of the PyTorch version in constraints.txt.
"""

import re
from pathlib import Path

import torch
from recipe_steps import calling_line
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map


class Backend(backend_registration._DummyBackendModule):
    @staticmethod
    def get_amp_supported_dtype():
        return [torch.bfloat16, torch.float16]


backend_registration._setup_privateuseone_for_python_backend("sim", Backend())
torch._C._set_only_lift_cpu_tensors(True)
torch.autograd.set_multithreading_enabled(False)

DEVICE = torch.device("sim:0")
SYNCS = []
aten = torch.ops.aten
_READS_VALUES = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "_linalg_check_errors", "_unique2"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_TENSOR_CORE_OPS = {"convolution", "convolution_backward", "mm", "addmm", "bmm"}
_TAKES_CPU_SCALARS = ("fill", "index_put", "where", "_foreach", "_fused", "_amp")


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        self = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        self.values_on_cpu = values
        return self

    def tolist(self):
        return self.cpu().tolist()

    def data_ptr(self):
        return self.values_on_cpu.data_ptr()

    def __repr__(self):
        return f"DeviceTensor({self.values_on_cpu})"

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _dispatch(op, args, kwargs or {})


class Mode(TorchDispatchMode):
    """The context in which tensors can be made on `DEVICE`, or moved there."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _dispatch(op, args, kwargs or {})


def _dispatch(op, args, kwargs):
    name, target = op.__name__.split(".")[0], kwargs.get("device")
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    on_host = [each for each in tensors if not isinstance(each, DeviceTensor)]
    from_device = len(on_host) < len(tensors)
    to_device = from_device if target is None else torch.device(target).type == DEVICE.type
    if not (from_device or to_device):
        return op(*args, **kwargs)

    waits = name in _READS_VALUES
    if name in ("copy_", "_to_copy"):
        if name == "copy_":
            to_device = isinstance(args[0], DeviceTensor)
        waits = (on_host or not to_device) and not (kwargs.get("non_blocking") or args[2:] == (True,))
    elif name in _INDEXING and isinstance(args[0], DeviceTensor):
        indices = [each for each in args[1] if each is not None]
        waits = any(each.dtype == torch.bool or not isinstance(each, DeviceTensor) for each in indices)
    elif from_device and on_host and name != "_pack_padded_sequence":
        takes_scalars = torch.Tag.pointwise in op.tags or any(part in name for part in _TAKES_CPU_SCALARS)
        if not takes_scalars or any(each.ndim for each in on_host) or (name.endswith("_") and args[0] is on_host[0]):
            raise RuntimeError(f"Expected all tensors to be on the same device: {op} at {calling_line()}")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"A CPU generator for {op} on the device, at {calling_line()}")
    if waits:
        SYNCS.append(calling_line())

    cpu_args, cpu_kwargs = tree_map(lambda x: x.values_on_cpu if isinstance(x, DeviceTensor) else x, (args, kwargs))
    if target is not None:
        cpu_kwargs["device"] = "cpu"
    if name in _TENSOR_CORE_OPS and tensors[0].dtype.itemsize == 2:
        result = _accumulate_in_float32(op, cpu_args, cpu_kwargs, tensors[0].dtype)
    else:
        result = _CUDA_ONLY_KERNELS.get(op, op)(*cpu_args, **cpu_kwargs)
    if not to_device:
        return result
    if name == "_pack_padded_sequence":
        return DeviceTensor(result[0]), result[1]
    result = tree_map(lambda x: DeviceTensor(x) if isinstance(x, torch.Tensor) else x, result)
    if result is None or not from_device or name == "lift_fresh":
        return result
    return return_and_correct_aliasing(op, args, kwargs, result)


def _accumulate_in_float32(op, args, kwargs, dtype):
    """As a GPU does. Most CPUs are also very slow in half precision."""
    assert {each.dtype for each in args if isinstance(each, torch.Tensor)} == {dtype}, f"Mixed dtypes in {op}"
    result = op(*(each.float() if isinstance(each, torch.Tensor) else each for each in args), **kwargs)
    return tree_map(lambda x: x if x is None else x.to(dtype), result)


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    # cuDNN would take float16 under any autocast, and then lose small gradients.
    assert input_gates.dtype == hidden_gates.dtype == cell.dtype == torch.float32, "An LSTM runs under autocast."
    gates = input_gates + hidden_gates + (0 if input_bias is None else input_bias + hidden_bias)
    i, f, g, o = gates.chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cell = f * cell + i * g
    return o * cell.tanh(), cell, torch.cat([i, f, g, o], 1)


def _lstm_cell_backward(d_hidden, d_cell, cell_before, cell, gates, has_bias):
    i, f, g, o = gates.chunk(4, 1)
    d_hidden = torch.zeros_like(cell) if d_hidden is None else d_hidden
    d_cell = d_hidden * o * (1 - cell.tanh() ** 2) + (0 if d_cell is None else d_cell)
    parts = d_cell * g * i * (1 - i), d_cell * cell_before * f * (1 - f), d_cell * i * (1 - g * g)
    d_gates = torch.cat([*parts, d_hidden * cell.tanh() * o * (1 - o)], 1)
    return d_gates, d_cell * f, d_gates.sum(0) if has_bias else None


_CUDA_ONLY_KERNELS = {
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: _lstm_cell_backward,
}


def _with_autocast(op, policy):
    def is_cast(x):
        return isinstance(x, DeviceTensor) and x.is_floating_point() and x.dtype != torch.float64

    def call(*args, **kwargs):
        all_narrow = all(each.dtype != torch.float32 for each in tree_leaves(args) if is_cast(each))
        is_narrow = policy == "LOWER_PRECISION_FP" or (policy == "PROMOTE" and all_narrow)
        dtype = torch.get_autocast_dtype(DEVICE.type) if is_narrow else torch.float32
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)):
            args, kwargs = tree_map(lambda x: x.to(dtype) if is_cast(x) else x, (args, kwargs))
            return op(*args, **kwargs)

    return call


def _register_autocast():
    """Give the device CUDA's autocast lists, which are read from the header that PyTorch ships."""
    fallback, kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    fallback.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text() + "\n\n"
    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        entries = re.search(rf"AT_FORALL_{policy}\(_\)(.*?)\n\n", header, re.DOTALL)[1]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", entries):
            if name != "einsum" and (op := getattr(getattr(aten, name), overload or "default", None)):
                kernels.impl(op, _with_autocast(op, policy), "AutocastPrivateUse1")
    return fallback, kernels


_LIBRARIES = _register_autocast()  # The registrations last as long as these objects.

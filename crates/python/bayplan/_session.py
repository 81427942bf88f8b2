"""ONNX Runtime's `InferenceSession`, over a `Function`."""

import copy
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ._adapters import gpu_target
from ._arguments import by_name, listed, refusal
from ._arrays import Axis
from ._errors import ArgumentError, DeviceError, Error
from ._function import Function
from ._io_binding import IOBinding
from ._native import StopFlag
from ._ort_value import OrtValue
from ._profile import Profile
from ._session_options import CPU_PROVIDER, GPU_PROVIDER, RunOptions, SessionOptions
from ._source import ModelLike, Source

_CUDA_PROVIDERS = {"CUDAExecutionProvider", "TensorrtExecutionProvider"}
_GPU_PROVIDERS = {GPU_PROVIDER, *_CUDA_PROVIDERS} | {
    f"{name}ExecutionProvider" for name in ["ROCM", "MIGraphX", "Dml"]
}
_NO_FALLBACK = "session.disable_cpu_ep_fallback"
_SHRINKAGE = "memory.enable_memory_arena_shrinkage"

T = TypeVar("T")
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class NodeArg:
    """An input or an output of a session."""

    name: str
    type: str
    shape: list[Axis]


@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    """What a model's file says about itself."""

    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Stands in for ONNX Runtime's class of this name.

    Any provider for a GPU means bayplan's GPU target, if the machine has a real one. As in ONNX
    Runtime, a provider that cannot be had gives a warning, and the next is tried.
    """

    _profile: Profile | None = None
    # Libraries read these of ONNX Runtime's sessions, and the properties below.
    _model_path: str | None = None
    _enable_fallback = False

    @property
    def _model_bytes(self) -> bytes | None:
        return None if self._model_path else self._function._source.model.contents()[0]

    @property
    def _providers(self) -> list[str]:
        return self.get_providers()

    @property
    def _provider_options(self) -> dict[str, dict[str, str]]:
        return self.get_provider_options()

    @property
    def _sess_options(self) -> SessionOptions:
        return self._options

    @property
    def _sess(self) -> "InferenceSession":
        return self

    def __init__(
        self,
        path_or_bytes: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **_ignored: object,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise refusal("`sess_options`", "a `bayplan.SessionOptions`", sess_options)
        self._options = copy.deepcopy(sess_options or SessionOptions())
        if self._options.optimized_model_filepath:
            warnings.warn("bayplan writes no optimised model", stacklevel=2)
        placement = _placement(self._options, providers, provider_options)
        if self._options.enable_profiling:
            self._profile = Profile(self._options.profile_file_prefix)
        self._recorded(lambda: self._compile(Source(path_or_bytes), placement))
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        if self._profile:
            self._end_profile = weakref.finalize(self, self._profile.write, self._providers[0])

    def _compile(self, source: Source, placement: dict[str, object]) -> None:
        axes = self._options._axes
        shapes = {
            name: [axes.get(axis) if isinstance(axis, str) else None for axis in shape or []]
            for name, _, shape, _ in source.model.inputs()
        }
        threads = max(self._options.intra_op_num_threads, 0)
        settings = placement | {"threads": threads, "input_shapes": shapes}
        self._take(Function(source, settings))

    def _take(self, function: Function) -> None:
        self._function = function
        # The file may list an output twice.
        self._output_names = [name for name, *_ in function._source.model.outputs()]
        self._distinct_outputs = set(self._output_names)

    def __getstate__(self) -> dict[str, Any]:
        return {"function": self._function, "options": self._options}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        self._options = stored["options"]
        self._take(stored["function"])

    @property
    def function(self) -> Function:
        """What runs the model, with its plans and contexts."""
        return self._function

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Computes the named outputs, or with `None` all of them."""
        wanted = self._output_names if output_names is None else self._wanted(output_names)
        names = None if self._distinct_outputs.issubset(wanted) else wanted
        feed, run = by_name("`input_feed`", input_feed), self._function._native.run
        if run_options is None and self._profile is None:
            outputs = run(feed, None, names)
        else:
            outputs = self._with_options(run_options, lambda stop: run(feed, None, names, stop))
        return [outputs[name] for name in wanted]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which calls back with the outputs, `user_data` and any error."""
        wanted, feed = self._wanted(output_names or []), by_name("`input_feed`", input_feed)

        def work() -> None:
            try:
                outputs, fault = self.run(wanted, feed, run_options), ""
            except Exception as error:
                outputs, fault = [], str(error)
            callback(outputs, user_data, fault)

        threading.Thread(target=work, name="bayplan-run").start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        binding, wanted = self.io_binding(), self._wanted(output_names or [])
        for name, value in by_name("the inputs", input_dict_ort_values).items():
            binding.bind_ortvalue_input(name, value)
        for name in wanted:
            binding.bind_output(name)
        self.run_with_iobinding(binding, run_options)
        return [binding._results[name] for name in wanted]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not isinstance(iobinding, IOBinding) or iobinding._session is not self:
            raise ArgumentError("the binding must be one that this session made")
        self._with_options(run_options, iobinding._run)

    def _wanted(self, output_names: Sequence[str]) -> list[str]:
        wanted = listed("`output_names`", output_names)
        for name in wanted:
            if name not in self._output_names:
                names = ", ".join(f"`{name}`" for name in self._output_names)
                raise ArgumentError(f"the model has no output `{name}`: expected {names}")
        return wanted or self._output_names

    def _with_options(self, options: RunOptions | None, run: Callable[[StopFlag | None], T]) -> T:
        if not isinstance(options, RunOptions | None):
            raise refusal("`run_options`", "a `bayplan.RunOptions`", options)
        if options and options.terminate:
            raise Error("the run was stopped: `terminate` is set")
        try:
            return self._recorded(lambda: run(options._stop if options else None))
        finally:
            if options and options._entries.get(_SHRINKAGE):
                self._function.release_memory()

    def _recorded(self, work: Callable[[], T]) -> T:
        return self._profile.record(work) if self._profile else work()

    def end_profiling(self) -> str:
        """Writes the profile, and returns its path. That is empty if none is being recorded."""
        if self._profile is None:
            return ""
        self._profile = None
        return self._end_profile() or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port, None) for port in self._function._native.inputs()]

    def get_outputs(self) -> list[NodeArg]:
        ports = {port[0]: port for port in self._function._native.outputs()}
        declared = self._function._source.model.outputs()
        return [_node_arg(ports[name], shape) for name, _, shape, _ in declared]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(port, None) for port in self._function._native.overridable_inputs()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._function._source.model.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [GPU_PROVIDER] * (self._function._settings["target"] != "cpu") + [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Compiles the model again."""
        source = self._function._source
        source.model.check_unchanged()
        self._compile(source, _placement(self._options, providers, provider_options))

    def disable_fallback(self) -> None:
        """A failed run is never tried again on another provider."""

    def enable_fallback(self) -> None:
        """The same holds after this."""


def _placement(
    session: SessionOptions, providers: Providers | None, all_options: ProviderOptions | None
) -> dict[str, object]:
    """The settings that say where the model runs."""
    apart = dict(enumerate(listed("`provider_options`", all_options or [])))
    wanted = [
        (provider, apart.get(position, {})) if isinstance(provider, str) else provider
        for position, provider in enumerate(listed("`providers`", providers or []))
    ]
    has_fallback = session._entries.get(_NO_FALLBACK) != "1"
    if not has_fallback and any(name == CPU_PROVIDER for name, _ in wanted):
        raise ArgumentError(f"`{_NO_FALLBACK}` is set, but the providers include the CPU's")
    for name, options in wanted:
        if name == CPU_PROVIDER:
            break
        device, is_cuda = int(options.get("device_id", 0)), name in _CUDA_PROVIDERS
        if name in _GPU_PROVIDERS and (target := gpu_target(device, is_cuda=is_cuda)):
            return {"target": target, "cpu_fallback": has_fallback}
        cause = f"there is no GPU {device}" if name in _GPU_PROVIDERS else "bayplan lacks it"
        warnings.warn(f"the provider `{name}` is skipped: {cause}", stacklevel=3)
    if not has_fallback:
        raise DeviceError(f"only the CPU can run the model, and `{_NO_FALLBACK}` forbids that")
    return {"target": "cpu"}


def _node_arg(
    port: tuple[str, str, list[Axis] | None, str], declared: list[Axis] | None
) -> NodeArg:
    """A free axis goes by the file's name for it, if it has one."""
    name, _, own, spelled = port
    shape = own or []
    if declared is not None and len(declared) == len(shape):
        shape = [
            theirs if theirs is not None and not isinstance(ours, int) else ours
            for ours, theirs in zip(shape, declared, strict=True)
        ]
    return NodeArg(name=name, type=spelled, shape=shape)

"""The exports and the table, against the real header. Also what ONNX Runtime would crash on."""

import ctypes
import re
import subprocess
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p

import pytest

INVALID_ARGUMENT, RUNTIME_EXCEPTION, INVALID_PROTOBUF, NOT_IMPLEMENTED = 2, 6, 7, 9
ENTRIES_IN_VERSION_32 = 429
FLOAT, STRING = 1, 8


def table_of(library, version):
    get_base = ctypes.CDLL(library).OrtGetApiBase
    get_base.restype = POINTER(CFUNCTYPE(POINTER(c_void_p), c_uint32))
    return get_base()[0](version)


class Api:
    """Calls entries by the header's names for their positions."""

    def __init__(self, library, header):
        text = subprocess.check_output(["cc", "-w", "-E", "-P", header], text=True)
        fields = re.search(r"struct OrtApi \{(.*?);\s*\};", text, re.S)[1].split(";")
        found = [re.match(r"\s*(.*?)\s*\(\s*\*\s*(\w+)\)", field, re.S) for field in fields]
        self.names = [it[2] for it in found]
        self.with_status = [it[2] for it in found if it[1] == "OrtStatusPtr"]
        self.table = table_of(library, 32)

    def call(self, name, *arguments, result=c_void_p):
        """Arguments that are left out are null."""
        padded = [c_size_t(it) if isinstance(it, int) else it for it in arguments]
        padded += [None] * (12 - len(padded))
        return CFUNCTYPE(result)(self.table[self.names.index(name)])(*padded)

    def outcome(self, name, *arguments):
        return self.read(self.call(name, *arguments))

    def read(self, status):
        code = self.call("GetErrorCode", c_void_p(status), result=c_int)
        message = self.call("GetErrorMessage", c_void_p(status), result=c_char_p).decode()
        self.call("ReleaseStatus", c_void_p(status))
        return code, message

    def make(self, name, *arguments):
        made = c_void_p()
        assert self.outcome(name, *arguments, byref(made)) == (0, "")
        return made

    def tensor(self, shape, element):
        allocator = self.make("GetAllocatorWithDefaultOptions")
        lengths = (ctypes.c_int64 * len(shape))(*shape)
        return self.make("CreateTensorAsOrtValue", allocator, lengths, len(shape), element)


@pytest.fixture(scope="module")
def api(library, headers):
    return Api(library, headers / "onnxruntime_c_api.h")


def exports(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return set(re.findall(r" T (\S+)", listing))


def test_it_has_the_soname_and_the_exports_of_onnx_runtime(library, real_library):
    def soname(path):
        return re.search(r"soname: (.*)", subprocess.getoutput(f"readelf -d '{path}'"))[1]

    assert soname(library) == soname(real_library)
    assert {it for it in exports(library) if not re.search("[^@]@V", it)} == exports(real_library)


def test_it_has_the_symbol_version_of_an_older_release(library, headers):
    older = exports(headers.parents[3] / "lib/libonnxruntime.so")
    assert older
    assert {it.replace("@@", "@") for it in older} <= exports(library)


def test_it_serves_the_versions_that_onnx_runtime_serves(library, real_library):
    for version in range(35):
        assert bool(table_of(library, version)) == bool(table_of(real_library, version))


def test_no_entry_is_null(api, real_library):
    real = table_of(real_library, 32)
    assert all(real[:ENTRIES_IN_VERSION_32])
    assert not real[ENTRIES_IN_VERSION_32]
    assert all(api.table[:ENTRIES_IN_VERSION_32])


def test_each_entry_refuses_nulls_under_the_name_that_the_header_has_at_its_position(api):
    assert len(api.with_status) > 300
    for name in api.with_status:
        code, message = api.outcome(name)
        if name == "ReleaseAvailableProviders":
            assert code == 0
        else:
            assert code in (INVALID_ARGUMENT, NOT_IMPLEMENTED), name
            assert message.startswith(f"{name}: ")


def test_entries_without_a_status_survive_nulls(api):
    for name in sorted(set(api.names) - set(api.with_status)):
        api.call(name)
    assert api.call("GetKeyValue") is None
    assert api.call("GetTrainingApi", 32) is None


def test_a_further_table_refuses_under_its_name(api):
    second = ctypes.cast(api.call("GetCompileApi"), POINTER(CFUNCTYPE(c_void_p)))[1]
    assert api.read(second()) == (NOT_IMPLEMENTED, "OrtCompileApi: bayplan does not implement it")


def test_an_object_of_another_type_is_refused(api):
    options, out = api.make("CreateSessionOptions"), byref(c_void_p())
    for name, wanted in [
        ("SessionGetInputCount", "OrtSession"),
        ("IsTensor", "OrtValue"),
        ("AllocatorGetInfo", "OrtAllocator"),
    ]:
        message = f"{name}: argument 1 is no {wanted}"
        assert api.outcome(name, options, out) == (INVALID_ARGUMENT, message)
    api.call("ReleaseValue", options)
    assert api.outcome("SetIntraOpNumThreads", options, 1) == (0, "")


def test_nulls_in_arrays_and_bytes_that_are_no_text_are_refused(api, model_folder):
    environment = api.make("CreateEnv", 4, b"id")
    session = api.make("CreateSession", environment, bytes(model_folder / "words.onnx"), None)
    text = api.tensor([1], STRING)
    assert api.outcome("FillStringTensorElement", text, b"\xff", 0) == (0, "")

    def run(names, values):
        outputs = (c_void_p * 1)()
        arrays = (c_char_p * 2)(*names), values and (c_void_p * 2)(*values)
        code, message = api.outcome(
            "Run", session, None, *arrays, 2, (c_char_p * 1)(b"y"), 1, outputs
        )
        assert (code, outputs[0]) == (INVALID_ARGUMENT, None)
        return message

    names = [b"x", b"suffix"]
    assert "is null" in run([b"x", None], [text, text])
    assert "is null" in run(names, None)
    assert "is no OrtValue" in run(names, [text, session])
    assert "input `x`: a string is not UTF-8" in run(names, [text, text])


def test_a_tensor_too_large_for_memory_is_refused(api):
    allocator, out = api.make("GetAllocatorWithDefaultOptions"), byref(c_void_p())
    for element in FLOAT, STRING:
        lengths = (ctypes.c_int64 * 1)(1 << 55)
        assert api.outcome("CreateTensorAsOrtValue", allocator, lengths, 1, element, out)[0] != 0


def test_tensors_are_copied(api):
    environment, tensors = api.make("CreateEnv", 4, b"id"), [api.tensor([1], FLOAT) for _ in "ab"]
    source, target = (
        ctypes.cast(api.make("GetTensorMutableData", it), POINTER(ctypes.c_float)) for it in tensors
    )
    source[0] = 2.5
    assert api.outcome("CopyTensors", environment, *map(byref, tensors), None, 1) == (0, "")
    assert target[0] == 2.5
    longer = byref(api.tensor([2], FLOAT))
    code, _ = api.outcome("CopyTensors", environment, byref(tensors[0]), longer, None, 1)
    assert code == INVALID_ARGUMENT


def test_a_tensor_can_be_both_an_input_and_an_output(api, model_folder):
    environment = api.make("CreateEnv", 4, b"id")
    session = api.make("CreateSession", environment, bytes(model_folder / "reverse.onnx"), None)
    tensor = api.tensor([100], FLOAT)
    items = (ctypes.c_float * 100).from_address(api.make("GetTensorMutableData", tensor).value)
    items[:] = range(100)
    x, y = (byref(c_char_p(name)) for name in (b"x", b"y"))
    assert api.outcome("Run", session, None, x, byref(tensor), 1, y, 1, byref(tensor)) == (0, "")
    assert items[:] == [*reversed(range(100))]


def test_a_damaged_ort_model_is_refused_without_a_panic(api, model_folder):
    environment, whole = api.make("CreateEnv", 4, b"id"), (model_folder / "branch.ort").read_bytes()
    cut = [whole[:end] for end in range(8, len(whole), 64)]
    changed = [whole[:at] + b"\xff" + whole[at + 1 :] for at in range(0, len(whole), 5)]
    codes = set()
    for model in cut + changed:
        out = byref(session := c_void_p())
        codes.add(
            api.outcome("CreateSessionFromArray", environment, model, len(model), None, out)[0]
        )
        api.call("ReleaseSession", session)
    assert INVALID_PROTOBUF in codes
    assert RUNTIME_EXCEPTION not in codes


def test_a_free_axis_makes_the_count_of_elements_minus_one(api):
    info, count = api.make("CreateTensorTypeAndShapeInfo"), ctypes.c_int64()
    assert api.outcome("SetDimensions", info, (ctypes.c_int64 * 2)(-1, 3), 2) == (0, "")
    assert api.outcome("GetTensorShapeElementCount", info, byref(count)) == (0, "")
    assert count.value == -1

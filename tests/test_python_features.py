"""State, plans, tiles, the Tensil target and the program, from the Python package."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bayplan
from nets import peer_session
from text_models import DIGITS, assert_close, digit_images, parse, random

PROGRAM = [sys.executable, "-m", "bayplan"]


def test_a_context_carries_state():
    graph = """(float[n] x, float[m] past) => (float[1] y, float[k] present) {
        present = Concat<axis = 0>(past, x)
        y = ReduceSum(present)
    }"""
    function = bayplan.compile(parse(graph), carry={"present": "past"})
    with pytest.raises(bayplan.ArgumentError, match="call a context"):
        function([1.0])
    context, other = function.context(), function.context()
    assert context.state("past") is None
    assert [context([x, x])["y"].item() for x in [1, 2, 3]] == [2, 6, 12]
    assert context.state_len == 6 and context.memory_bytes >= 24
    context.truncate_state(3)
    other.set_state("past", context.state("past")[::-1])
    context.reset_state()
    assert (context([5])["y"].item(), other([5])["y"].item()) == (5, 9)
    assert other.state("past").tolist() == [2, 1, 1, 5]
    with pytest.raises(bayplan.ArgumentError, match="carries no input `x`"):
        other.set_state("x", [1.0])


def test_a_seed_repeats_random_numbers():
    model = parse("(float[n] x) => (float[n] y) { y = RandomUniformLike(x) }")
    context, draws = bayplan.compile(model).context(), []
    for seed in [1, 2, 1]:
        context.seed(seed)
        draws.append(context([0] * 4)["y"].tolist())
    assert draws[0] == draws[2] != draws[1]


def test_options_narrow_inputs_and_choose_outputs():
    model = parse("(float[n, m] x) => (float[n, m] y) { inner = Neg(x) y = Exp(inner) }")
    function = bayplan.compile(model, input_shapes={"x": (None, 2)}, outputs=["inner"])
    assert [it.shape for it in function.inputs + function.outputs] == [("n", 2), ("n", 2)]
    assert function.output_shape("inner", {"x": [5, 2]}) == (5, 2)
    assert function([[1, 2]])["inner"].tolist() == [[-1, -2]]


def test_a_plan_is_the_programs_and_says_what_a_context_takes(tmp_path):
    function = bayplan.compile(DIGITS / "digits.onnx", threads=1)
    command = [*PROGRAM, "plan", DIGITS / "digits.onnx", "--dim=batch=10", "--threads=1", "--json"]
    printed = json.loads(subprocess.check_output(command))
    plan, context = function.plan(dims={"batch": 10}), function.context()
    assert plan == function.plan({"image": digit_images()}) != function.plan()
    assert [vars(it) for it in plan.buffers] == printed["buffers"] != []
    assert [vars(it) for it in plan.steps] == printed["steps"]
    context(digit_images())
    assert context.memory_bytes == plan.arena_bytes
    plan.save_html(tmp_path / "plan.html")
    assert plan.steps[0].kernel in (tmp_path / "plan.html").read_text("utf-8")
    with pytest.raises(bayplan.ArgumentError, match="no free axis `size`"):
        function.plan(dims={"size": 2})
    with pytest.raises(bayplan.ArgumentError, match="axis `batch` must be a whole number"):
        function.plan(dims={"batch": -1})


def test_tiles_give_the_whole_and_can_be_stopped(tmp_path):
    graph = "(float[1, 1, h, w] x) => (float[1, 4, h, w] y) { y = Conv<pads = [1, 1, 1, 1]>(x, k) }"
    model, x = parse(graph, k=random(4, 1, 3, 3)), random(1, 1, 300, 300)
    function, reports = bayplan.compile(model, memory_limit="512KiB", threads=1), []
    source, target = tmp_path / "x.npy", tmp_path / "y.npy"
    np.save(source, x)
    with pytest.raises(ZeroDivisionError):
        function.tile(source, target, progress=lambda now: 1 / (now.done - 1))
    assert list(tmp_path.iterdir()) == [source]

    last = function.tile({"x": source}, str(target), progress=reports.append)
    assert last.tiles > 1 and [it.done for it in reports] == list(range(last.tiles + 1))
    assert_close(np.load(target), peer_session(model).run(None, {"x": x})[0])


def test_the_tensil_target_runs_and_saves_a_program(tmp_path):
    function = bayplan.compile(DIGITS / "digits.onnx", target=DIGITS / "small.tarch")
    assert function(digit_images())["probabilities"].argmax(1).tolist() == list(range(10))
    program = function.tcu_program
    assert [it.cycles for it in function.plan().strategies if it.is_chosen] == [program.cycles]
    assert program.logit_outputs == ["probabilities"]
    assert all(0 < it.max_error < it.peak for it in program.layer_errors({"image": digit_images()}))
    assert json.loads(program.save(tmp_path, "digits").read_text())["name"] == "digits"
    assert bayplan.compile(DIGITS / "digits.onnx").tcu_program is None


@pytest.mark.skipif(not Path("/usr/share/vulkan/icd.d").exists(), reason="needs a GPU adapter")
def test_a_switch_keeps_the_values_of_an_f16_model_wide_on_the_gpu():
    script = """if True:
        import os, bayplan
        from text_models import *
        graph = "(float16[n, 64] x) => (float16[n, 64] y) { a = MatMul(x, up) y = MatMul(a, down) }"
        up, down = (np.eye(64, dtype=np.float16) * it for it in (1024, 1 / 1024))
        for switch in "10":
            os.environ["BAYPLAN_HALF_VALUES"] = switch
            function = bayplan.compile(parse(graph, up=up, down=down), target="gpu")
            print((function(np.full((100, 64), 256, np.float16))["y"] == 256).all())
    """
    command, plain = [sys.executable, "-c", script], os.environ | {"BAYPLAN_TENSOR_CORES": "0"}
    printed = subprocess.check_output(command, cwd=Path(__file__).parent, env=plain, timeout=300)
    assert printed.split() == [b"False", b"True"]


@pytest.mark.skipif(not Path("/usr/share/vulkan/icd.d").exists(), reason="needs a GPU adapter")
def test_a_function_runs_on_the_gpu_and_says_that_a_fork_loses_it():
    # In a process of its own, since the driver's threads would be in every later fork.
    script = """if True:
        import os, bayplan
        from text_models import *
        (model, weights), x = product(), random(3, 64)
        function = bayplan.compile(model, target=f"gpu:{bayplan.adapters()[0].name}")
        assert_close(function(x)["y"], x @ weights)
        assert [step.site for step in function.plan().steps] == ["upload", "target", "download"]
        if child := os.fork():
            raise SystemExit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        for call in [lambda: function(x), lambda: bayplan.compile(model, target="gpu")]:
            try:
                call()
            except bayplan.DeviceError as error:
                print(error, flush=True)
        del function, call
        os._exit(0)
    """
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, cwd=Path(__file__).parent, text=True, timeout=300)
    assert printed.count("before this process was forked") == 2


def test_the_program_comes_with_the_package():
    def status_and_text(*arguments):
        command = [*PROGRAM, *arguments]
        run = subprocess.run(command, cwd=DIGITS, capture_output=True, text=True, check=False)
        return run.returncode, run.stdout + run.stderr

    status, text = status_and_text("run", "digits.onnx", "-i", "7.png")
    assert status == 0 and "at index 7" in text
    assert status_and_text("--version") == (0, f"bayplan {bayplan.__version__}\n")
    assert [status_and_text(it, "absent.onnx")[0] for it in ["run", "walk"]] == [1, 2]


def test_bash_completes_the_programs_flags():
    script = subprocess.check_output([*PROGRAM, "completions", "bash"], text=True)
    script += "COMP_WORDS=(bayplan plan --ht); COMP_CWORD=2; _bayplan bayplan --ht plan\n"
    script += "echo $COMPREPLY"
    assert subprocess.check_output(["bash"], input=script, text=True) == "--html\n"


def test_the_stubs_match_the_native_module(tmp_path):
    command = [sys.executable, "-m", "mypy.stubtest", "bayplan._native", "--concise"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout

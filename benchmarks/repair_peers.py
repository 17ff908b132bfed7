"""The peers of `benchmarks.repair`, for an environment without tensorlab.

    python -m benchmarks.repair_peers METHOD GRANULARITY FOLDER

The folder has `float.tflite`, `calibration.npz` and `test.npz`. The quantized model's outputs on
the test samples are written to `outputs.npz` in it.
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

Sample = list[np.ndarray]


def run_on_litert(path: Path, samples: list[Sample]) -> list[np.ndarray]:
    """Each output's real values, with a row for each sample."""
    interpreter, results = Interpreter(str(path)), []
    interpreter.allocate_tensors()
    for sample in samples:
        for detail, values in zip(interpreter.get_input_details(), sample, strict=True):
            interpreter.set_tensor(detail["index"], _stored(values, detail))
        interpreter.invoke()
        results.append([_real(interpreter, each) for each in interpreter.get_output_details()])
    return [np.stack(rows) for rows in zip(*results, strict=True)]


def _stored(values: np.ndarray, detail: dict) -> np.ndarray:
    step, zero_point = detail["quantization"]
    if step:
        codes = np.iinfo(detail["dtype"])
        values = (np.rint(values / step) + zero_point).clip(codes.min, codes.max)
    return values.astype(detail["dtype"])


def _real(interpreter: Interpreter, detail: dict) -> np.ndarray:
    step, zero_point = detail["quantization"]
    values = interpreter.get_tensor(detail["index"]).astype(np.float32).ravel()
    return (values - zero_point) * step if step else values


def with_ai_edge_quantizer(
    path: Path, calibration: list[Sample], test: list[Sample], method: str, granularity: str
) -> list[np.ndarray]:
    """A method other than min-max is used for the layers that it exists for."""
    from ai_edge_quantizer import algorithm_manager, qtyping, quantizer

    algorithms, operators = algorithm_manager.AlgorithmName, qtyping.TFLOperationName
    algorithm, tool = algorithms[method], quantizer.Quantizer(str(path))
    form = qtyping.QuantGranularity[f"{granularity.upper()}WISE"]
    tool.add_static_config(".*", operators.ALL_SUPPORTED, 8, 8, form)
    for layer in operators.FULLY_CONNECTED, operators.CONV_2D, operators.DEPTHWISE_CONV_2D:
        if algorithm_manager.is_op_registered(algorithm, layer):
            tool.add_static_config(".*", layer, 8, 8, form, algorithm)
    interpreter = Interpreter(str(path))
    key = next(iter(interpreter.get_signature_list()))
    details = interpreter.get_signature_runner(key).get_input_details()
    names = {detail["index"]: name for name, detail in details.items()}
    order = [names[detail["index"]] for detail in interpreter.get_input_details()]
    fed = {key: [dict(zip(order, sample, strict=True)) for sample in calibration]}
    result = path.with_name("peer.tflite")
    result.unlink(missing_ok=True)
    tool.quantize(tool.calibrate(fed, num_threads=1)).export_model(str(result))
    return run_on_litert(result, test)


def with_nncf(path: Path, calibration: list[Sample], test: list[Sample]) -> list[np.ndarray]:
    """It runs on OpenVINO, and leaves most tensors between the layers in float."""
    if importlib.util.find_spec("openvino_telemetry"):
        sys.exit("NNCF would send usage data: pip uninstall openvino-telemetry")
    import nncf
    import openvino

    core, takes_tokens = openvino.Core(), calibration[0][0].dtype.kind == "i"
    model = nncf.quantize(
        core.read_model(path),
        nncf.Dataset(calibration, tuple),
        subset_size=len(calibration),
        model_type=nncf.ModelType.TRANSFORMER if takes_tokens else None,
    )
    run = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    results = [[values.ravel() for values in run(sample).values()] for sample in test]
    return [np.stack(rows) for rows in zip(*results, strict=True)]


def main(method: str, granularity: str, folder: Path) -> None:
    calibration, test = (
        list(map(list, zip(*np.load(folder / f"{part}.npz").values(), strict=True)))
        for part in ("calibration", "test")
    )
    given = folder / "float.tflite", calibration, test
    outputs = (
        with_nncf(*given)
        if method == "NNCF"
        else with_ai_edge_quantizer(*given, method, granularity)
    )
    np.savez(folder / "outputs.npz", *outputs)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))

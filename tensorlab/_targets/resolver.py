"""The calls that register kernels with TFLite Micro's `MicroMutableOpResolver`."""

from tensorlab._core.graph import Operator

_BUILTIN = """Abs Add AddN ArgMax ArgMin AssignVariable AveragePool2D BatchMatMul BatchToSpaceNd
    BroadcastArgs BroadcastTo CallOnce Cast Ceil Concatenation Conv2D Cos CumSum DepthToSpace
    DepthwiseConv2D Dequantize Div DynamicUpdateSlice Elu EmbeddingLookup Equal Exp ExpandDims Fill
    Floor FloorDiv FloorMod FullyConnected Gather GatherNd Greater GreaterEqual HardSwish If
    L2Normalization L2Pool2D LeakyRelu Less LessEqual Log LogicalAnd LogicalNot LogicalOr Logistic
    LogSoftmax Maximum MaxPool2D Mean Minimum MirrorPad Mul Neg NotEqual Pack Pad PadV2 Prelu
    Quantize ReadVariable ReduceAll ReduceMax ReduceMin Relu Relu6 Reshape ResizeBilinear
    ResizeNearestNeighbor ReverseV2 Round Rsqrt SelectV2 Shape Sin Slice Softmax SpaceToBatchNd
    SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze StridedSlice Sub Sum Svdf Tanh
    Transpose TransposeConv UnidirectionalSequenceLSTM Unpack VarHandle While ZerosLike"""
_SIGNAL = """Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction
    FilterBankSquareRoot Framer Irfft OverlapAdd PCAN Rfft Stacker Window"""

_BY_LETTERS = {name.upper(): name for name in _BUILTIN.split()}
_BY_CUSTOM_CODE = {
    **{f"Signal{name}": name for name in _SIGNAL.split()},
    "BasicClassifier": "BasicClassifier",
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "ethos-u": "EthosU",
}


def resolver_method(op: Operator) -> str | None:
    """Such as `AddConv2D`. None for an operator that TFLite Micro does not have."""
    if op.type == "CUSTOM":
        name = _BY_CUSTOM_CODE.get(op.custom_code or "")
    else:
        name = _BY_LETTERS.get(op.type.replace("_", ""))
    return name and f"Add{name}"

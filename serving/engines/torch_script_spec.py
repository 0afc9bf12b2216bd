"""What a TorchScript graph says about its inputs, its outputs and its rows."""

from collections.abc import Collection

import torch

from serving.core.errors import ContentFault
from serving.core.spec import TensorSpec
from serving.engines.torch_model import ROW_CHOOSING_OPS, name_outputs

# A saved graph has no dtypes, so a mask is known by the operator that made it.
MASK_OPS = frozenset(
    {"eq", "ne", "gt", "ge", "lt", "le", "isnan", "isinf", "isfinite", "isin", "any", "all"}
    | {"logical_and", "logical_or", "logical_not", "logical_xor"}
)
DTYPE_KEEPING_OPS = frozenset(
    {"__and__", "__or__", "__xor__", "bitwise_and", "bitwise_or", "bitwise_not", "clone", "contiguous"}
    | {"view", "reshape", "flatten", "squeeze", "unsqueeze", "select", "slice", "expand", "expand_as"}
)
BOOL_SCALAR_TYPE = 11


class _Hidden(Exception):
    """Only a run can tell how many outputs there are, or what they are called."""


def nodes_of(block: torch.Graph | torch.Block) -> list[torch.Node]:
    found = []
    for node in block.nodes():
        found.append(node)
        for inner in node.blocks():
            found += nodes_of(inner)
    return found


def operator(node: torch.Node) -> str:
    return str(node.kind()).partition("::")[2]


def read_inputs(schema: torch.FunctionSchema, configured: Collection[str]) -> tuple[TensorSpec, ...]:
    """An argument that has a default keeps it, unless the model's config names it as an input."""
    inputs, arguments = [], schema.arguments[1:]
    if not set(configured) <= {argument.name for argument in arguments}:  # then it goes by position
        configured = [argument.name for argument in arguments[: len(configured)]]
    for argument in arguments:
        if argument.has_default_value() and argument.name not in configured:
            continue
        if not argument.type.isSubtypeOf(torch.OptionalType.ofTensor()):
            raise ContentFault(
                f"forward takes {argument.name} as {argument.type.annotation_str}, but requests hold only "
                "tensors; give it a default, or wrap the model"
            )
        inputs.append(TensorSpec(argument.name))
    return tuple(inputs)


def read_outputs(graph: torch.Graph) -> tuple[TensorSpec, ...]:
    (result,) = graph.outputs()
    try:
        return tuple(TensorSpec(name) for name in name_outputs(_outline(result.type(), result)))
    except _Hidden:
        return ()


def _outline(kind: torch.Type, value: torch.Value | None) -> object:
    """A stand-in for a result, with its containers and keys. `value` is the result, if the graph has it."""
    if kind.kind() in ("TensorType", "IntType", "FloatType", "BoolType", "NumberType"):
        return kind
    if kind.kind() == "NoneType":
        return None
    # A container with a second use may be added to after it is built.
    built = value is not None and value.node().kind().endswith("Construct") and len(value.uses()) == 1
    items = list(value.node().inputs()) if value is not None and built else None
    if kind.kind() == "TupleType":
        kinds = kind.elements()
        outlines = [_outline(*pair) for pair in zip(kinds, items or [None] * len(kinds), strict=True)]
        fields = _field_names(kind)
        return dict(zip(fields, outlines, strict=True)) if fields else outlines
    if items is not None and kind.kind() == "ListType":
        return [_outline(item.type(), item) for item in items]
    if items is not None and kind.kind() == "DictType":
        keys = [key.toIValue() for key in items[::2]]
        if None not in keys:
            return {key: _outline(item.type(), item) for key, item in zip(keys, items[1::2], strict=True)}
    raise _Hidden


def _field_names(kind: torch.Type) -> list[str]:
    """torch tells a namedtuple's fields only in print: `Name(a : Tensor, b : (Tensor, Tensor))`."""
    depth, outer = 0, ""
    for character in kind.str():
        depth += (character == "(") - (character == ")")
        if depth == 1 and character not in "()":
            outer += character
    return [field.partition(" : ")[0].strip() for field in outer.split(",") if " : " in field]


def find_hazard(nodes: list[torch.Node]) -> str | None:
    for node in nodes:
        name = operator(node)
        if name in ROW_CHOOSING_OPS or (name == "where" and node.inputsSize() == 1):
            return f"the model uses {name}, so its data decides how many rows there are"
        if name == "index" and any(map(_is_mask, node.inputsAt(1).node().inputs())):
            return "the model indexes by a mask, so its data decides how many rows there are"
    return None


def _is_mask(value: torch.Value) -> bool:
    node = value.node()
    name = operator(node)
    if name == "to":
        arguments = [argument.toIValue() for argument in node.inputs()]
        dtypes = [argument for argument in arguments if type(argument) is int]
        return dtypes[0] == BOOL_SCALAR_TYPE if dtypes else _is_mask(node.inputsAt(0))
    return name in MASK_OPS or (name in DTYPE_KEEPING_OPS and _is_mask(node.inputsAt(0)))

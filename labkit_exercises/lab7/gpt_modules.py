"""The checks of gpt-attention, gpt-block and gpt-model. The formulas use the answer's own, named layers."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from labkit.checks import Cases, Exercise, Trial, close, probes, weights
from labkit.models.gpt import GPT, Block, SelfAttention
from labkit_exercises.shared.batches import one_tensor
from labkit_exercises.shared.feedback import Feedback, compare

BATCH, LENGTH, WIDTH, HEADS, TOKENS, CONTEXT, LAYERS = 4, 5, 14, 2, 23, 9, 3
TOLERANCE = 2e-5
FEEDBACK = Feedback(
    unregistered_layers="`{name}` is a plain list, which hides its parameters from the optimizer. See nn.ModuleList.",
    layer_names="There is no layer called `{name}`. Later cells find it by that name.",
    wrong_size="At a width of {width}, `{name}.weight` has the shape {found}, but should have {shape}.",
    bias_missed="`{name}` has no bias, so GPT-2's bias could not be loaded into it.",
    no_scale="Your attention scores are plain dot products. What keeps them from growing with the head size?",
    wrong_scale__width="You scale the scores by the whole width. What is the size of one head's query?",
    wrong_scale__no_root="You divide the scores by the head size, not by its square root.",
    wrong_scale__multiplied="You multiply the scores by the square root of the head size, which makes them larger.",
    wrong_scale__heads="You scale the scores by the number of heads. What is the size of one head's query?",
    future_leak="Every token attends to every other. Do you keep the result of the masking?",
    future_leak__added="You add a mask of ones and zeros, which hides nothing. Which score gives a weight of 0?",
    future_leak__zero="Later tokens get a score of 0, and so a positive weight. Which score gives a weight of 0?",
    mask_flipped="Each token attends to the later ones. Rows are queries, so which triangle is the future?",
    mask_after_softmax="The weights on later tokens are 0, but the rows do not sum to 1. When do you apply the mask?",
    diagonal_hidden="Each token is masked from itself, so the first has nothing to attend to. Check the diagonal.",
    softmax_wrong_axis="Your attention weights sum to 1 over the queries. Which axis holds the keys?",
    softmax_wrong_axis__heads="The masked weights are NaN, which suggests a softmax over the heads or the batch.",
    not_finite="Every row with a masked token is NaN. Does your infinity have its minus sign?",
    qkv_layout="You split the output of `qkv` along other axes than GPT-2 does. That would train, but GPT-2's weights "
    "would not work: it has all the queries, then the keys, then the values, and each head's d numbers are adjacent.",
    qkv_layout__order="You take the three thirds of `qkv` in another order than GPT-2's queries, keys and values.",
    view_not_transpose="Your heads contain pieces of different tokens. A reshape cannot swap two axes.",
    view_not_transpose__join="The weights are right, but joining the heads mixes tokens. A reshape cannot swap axes.",
    no_output_projection="The joined heads never pass through `out`.",
    wrong_values__output="The attention weights are right, but the output is not. Check how you average the values, "
    "join the heads and apply `out`.",
    wrong_values__attention="The output differs from the formula. Check the split, the heads, the scale and the mask.",
    wrong_maps="The output is right, but the weights that you return are not those that averaged the values.",
    argument_ignored="It is right at one size, but not with a width of 12 and 3 heads. Is a size fixed in your code?",
    exact_gelu="You use the exact GELU. GPT-2 was trained with the tanh approximation, and its logits need that.",
    wrong_activation="Your activation is a ReLU. GPT-2's weights were trained with a different one.",
    no_activation="There is no activation between `up` and `down`, so together they are one linear layer.",
    norm_shared="Both sublayers use the same normalization layer. Each needs its own gain and bias.",
    post_norm="You normalize after each residual sum. GPT-2 is pre-norm: it normalizes each sublayer's input.",
    residual_path__normalized="You add to the normalized stream. The residual connection should bypass the norm.",
    residual_path__stale="The second residual sum starts from the block's input, so the attention's output is lost.",
    residual_path__parallel="The feed-forward network does not see what the attention added to the stream.",
    residual_path__subtracted="A sublayer's output is subtracted from the residual stream. Check the signs.",
    no_residual="A sublayer's output replaces the residual stream, but should be added to it.",
    argument_ignored__attention="`attention` has other sizes. Build it from the class and sizes that you are given.",
    wrong_values__block="The output differs from the formula. What does each sublayer read, and where is it added?",
    argument_ignored__blocks="Asked for {layers} blocks, you make {count}.",
    layer_shared="Your blocks are all the same module. Call `block` once for each.",
    not_tied="You have more parameters than GPT-2, whose output projection is the embedding matrix, with no bias.",
    not_tied__copy="The embedding matrix gets no gradient from the output projection. Do you use a copy of it?",
    positions_missed="A token gets the same vector at every position. Where is the positional embedding used?",
    starts_at_one="Your first token gets position 1. GPT-2 counts from 0.",
    embeddings_scaled="You scale the token embeddings, as lab 4 did. GPT-2 does not.",
    no_final_norm="The last block's output reaches the output projection without passing through `norm`.",
    layers_not_chained="Only the last block affects the logits. What does each block take as its input?",
    layers_not_chained__first="Only the first block runs. Do you return inside the loop?",
    softmax_before_ce="You return probabilities or their logs. The loss applies its own softmax, so return logits.",
    wrong_values__model="The logits differ from the formula. Follow the ids through the embeddings, blocks and norm.",
)
gelu = partial(F.gelu, approximate="tanh")


def _expect_layers(module: nn.Module, **shapes: tuple[int, ...] | None) -> None:
    """Fail unless each named layer exists, with a weight of this shape if one is given."""
    for name, shape in shapes.items():
        layer = getattr(module, name, None)
        if not isinstance(layer, nn.Module):
            key = "unregistered_layers" if isinstance(layer, list) else "layer_names"
            raise FEEDBACK.failure(key, name=name)
        found = tuple(getattr(getattr(layer, "weight", None), "shape", ()))
        if shape and found != shape:
            raise FEEDBACK.failure("wrong_size", width=WIDTH, name=name, found=found, shape=shape)
        if isinstance(layer, nn.Linear) and layer.bias is None:
            raise FEEDBACK.failure("bias_missed", name=name)


def _check_small_input_and_gradients(trial: Trial, module: nn.Module, formula: Callable, x: Tensor) -> None:
    def read(result: Any, *_: Any) -> Tensor:
        return result[0] if isinstance(result, tuple | list) else result

    def run(x: Tensor) -> list[Tensor]:
        return [read(trial.call(module, x))]

    failure = probes.failure_of(Cases([x[:1, :1]], read=read), trial, formula, module)
    probes.report_edge(trial, failure, "one token in a batch of one", "crash")
    if x.is_floating_point():
        Cases([x], gradients=["x"])(trial, formula, lambda x: read(module(x)))
    probes.check_gradients(trial, module, partial(run, x), {})


def _split(y: Tensor, heads: int, axes: Sequence[str] = "phd", order: Sequence[int] = (0, 1, 2)) -> Tensor:
    """Split (B, T, 3 * width) into (3, B, heads, T, d). `axes` is the layout of the part, the head and d."""
    sizes = {"p": 3, "h": heads, "d": -1}
    return torch.einsum(f"bt{''.join(axes)}->pbhtd", y.unflatten(2, [sizes[a] for a in axes]))[list(order)]


def _split_by_reshape(y: Tensor, heads: int) -> list[Tensor]:
    return [third.reshape(len(y), heads, y.size(1), -1) for third in y.chunk(3, 2)]


def _attend(
    layers: Any,
    x: Tensor,
    heads: int = HEADS,
    split: Callable = _split,
    scale: float | None = None,
    normalize: Callable = lambda scores, future: scores.masked_fill(future, -torch.inf).softmax(3),
    join: Callable = lambda context: context.transpose(1, 2),
    project: bool = True,
    part: int = 0,
) -> Tensor:
    """Return the attention's output, or its weights if `part` is 1. The other options make mistakes."""
    q, k, v = split(layers.qkv(x), heads)
    future = torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(1)
    attention = normalize(q * (scale or q.size(3) ** -0.5) @ k.mT, future)
    context = join(attention @ v).reshape(x.shape)
    return (layers.out(context) if project else context, attention)[part]


def _check_masking(attention: Tensor) -> None:
    """Name the mistakes that usually give NaN, by where it is among the attention weights."""
    is_nan = attention.isnan()
    if not attention.diagonal(dim1=2, dim2=3)[..., 1:].any() and attention[:, :, -1, :-1].all():
        raise FEEDBACK.failure("diagonal_hidden")
    if (is_nan == torch.ones_like(is_nan).triu(1)).all():
        raise FEEDBACK.failure("softmax_wrong_axis__heads")
    if is_nan[:, :, :-1].all() and not is_nan[:, :, -1].any():
        raise FEEDBACK.failure("not_finite")


def _probe_attention(trial: Trial) -> None:
    def run(module: nn.Module, x: Tensor, heads: int) -> tuple[Tensor, Tensor]:
        output, attention = probes.tensors(trial.call(module, x), "the output", "the weights")
        probes.expect_shape(output, x.shape, "the output", [x])
        probes.expect_shape(attention, (len(x), heads, x.size(1), x.size(1)), "the weights", [x])
        return output, attention

    module = trial.build(WIDTH, HEADS)
    _expect_layers(module, qkv=(3 * WIDTH, WIDTH), out=(WIDTH, WIDTH))
    x = trial.randn(BATCH, LENGTH, WIDTH)
    output, attention = run(module, x, HEADS)
    formula = partial(_attend, module, x)
    if not close(output, formula(), TOLERANCE):
        _check_masking(attention)
    probes.expect_finite([output])
    orders = list(permutations(range(3)))
    layouts = [partial(_split, axes=axes, order=order) for axes in permutations("phd") for order in orders]
    mistakes = FEEDBACK.mistakes(
        no_scale=lambda: formula(scale=1),
        wrong_scale__width=lambda: formula(scale=WIDTH**-0.5),
        wrong_scale__no_root=lambda: formula(scale=HEADS / WIDTH),
        wrong_scale__multiplied=lambda: formula(scale=(WIDTH / HEADS) ** 0.5),
        wrong_scale__heads=lambda: formula(scale=HEADS**-0.5),
        future_leak=lambda: formula(normalize=lambda s, _: s.softmax(3)),
        future_leak__added=lambda: formula(normalize=lambda s, future: (s + future).softmax(3)),
        future_leak__zero=lambda: formula(normalize=lambda s, future: (s * ~future).softmax(3)),
        mask_flipped=lambda: formula(normalize=lambda s, future: s.where(~future.T, -torch.inf).softmax(3)),
        mask_after_softmax=lambda: formula(normalize=lambda s, _: s.softmax(3).tril()),
        softmax_wrong_axis=lambda: formula(
            normalize=lambda s, future: s.where(~future, -torch.inf).softmax(2)
        ),
        qkv_layout__order=[partial(formula, split=split) for split in layouts[1 : len(orders)]],
        qkv_layout=[partial(formula, split=split) for split in layouts[len(orders) :]],
        view_not_transpose=lambda: formula(split=_split_by_reshape),
        view_not_transpose__join=lambda: formula(join=lambda context: context),
        no_output_projection=lambda: formula(project=False),
    )
    has_right_weights = close(attention, formula(part=1))
    otherwise = FEEDBACK.finding("wrong_values__output" if has_right_weights else "wrong_values__attention")
    if not compare(trial, output, formula(), mistakes, otherwise, TOLERANCE):
        return
    if not has_right_weights:
        raise FEEDBACK.failure("wrong_maps")
    other = trial.build(12, 3)
    y = trial.randn(2, 7, 12)
    if not close(run(other, y, 3)[0], _attend(other, y, 3)):
        raise FEEDBACK.failure("argument_ignored")
    _check_small_input_and_gradients(trial, module, partial(_attend, module), x)


def _transform(
    block: Any, x: Tensor, wiring: str = "", activation: Callable = gelu, signs: Sequence[int] = (1, 1)
) -> Tensor:
    """Return the block's output. The options make mistakes."""

    def attend(x: Tensor) -> Tensor:
        return signs[0] * block.attention(x)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return signs[1] * block.down(activation(block.up(x)))

    first = block.norm1
    second = first if wiring == "one norm" else block.norm2
    if wiring == "post-norm":
        y = first(x + attend(x))
        return second(y + feed_forward(y))
    if wiring == "normalized":
        y = second(first(x) + attend(first(x)))
        return y + feed_forward(y)
    y = attend(first(x)) + (0 if wiring in ("first lost", "both lost") else x)
    residual = {"second lost": 0 * y, "both lost": 0 * y, "stale": x}.get(wiring, y)
    return residual + feed_forward(second(x if wiring == "parallel" else y))


def _output(trial: Trial, module: nn.Module, x: Tensor, size: int) -> Tensor:
    return one_tensor(trial.call(module, x), (*x.shape[:2], size), "the output", [x])


def _probe_block(trial: Trial) -> None:
    module: Any = trial.build(WIDTH, HEADS, SelfAttention, nn.LayerNorm)
    _expect_layers(module, norm1=None, attention=None, norm2=None)
    _expect_layers(module, up=(4 * WIDTH, WIDTH), down=(WIDTH, 4 * WIDTH))
    if module.norm1 is module.norm2:
        FEEDBACK.report(trial, "norm_shared")
    if getattr(module.attention, "heads", None) != HEADS:
        FEEDBACK.report(trial, "argument_ignored__attention")
    x = trial.randn(BATCH, LENGTH, WIDTH)
    formula = partial(_transform, module, x)
    mistakes = FEEDBACK.mistakes(
        exact_gelu=lambda: formula(activation=F.gelu),
        wrong_activation=lambda: formula(activation=F.relu),
        no_activation=lambda: formula(activation=nn.Identity()),
        norm_shared=lambda: formula("one norm"),
        post_norm=lambda: formula("post-norm"),
        residual_path__normalized=lambda: formula("normalized"),
        residual_path__stale=lambda: formula("stale"),
        residual_path__parallel=lambda: formula("parallel"),
        residual_path__subtracted=[partial(formula, signs=signs) for signs in ((1, -1), (-1, 1), (-1, -1))],
        no_residual=[partial(formula, f"{which} lost") for which in ("first", "second", "both")],
    )
    otherwise = FEEDBACK.finding("wrong_values__block")
    if compare(trial, _output(trial, module, x, WIDTH), formula(), mistakes, otherwise, TOLERANCE):
        _check_small_input_and_gradients(trial, module, partial(_transform, module), x)


def _logits(
    model: Any,
    norm: Callable,
    ids: Tensor,
    start: int = 0,
    scales: Sequence[float] = (1, 1),
    blocks: slice = slice(None),
) -> Tensor:
    """Return the model's logits. The options make mistakes."""
    x = scales[0] * model.tokens(ids) + scales[1] * model.positions.weight[start : start + ids.size(1)]
    for block in list(model.blocks)[blocks]:
        x = block(x)
    return F.linear(norm(x), model.tokens.weight)


def _probe_model(trial: Trial) -> None:
    module: Any = trial.build(TOKENS, CONTEXT, WIDTH, LAYERS, lambda: Block(WIDTH, HEADS), nn.LayerNorm)
    _expect_layers(module, tokens=(TOKENS, WIDTH), positions=(CONTEXT, WIDTH), blocks=None)
    if len(module.blocks) != LAYERS:
        raise FEEDBACK.failure("argument_ignored__blocks", layers=LAYERS, count=len(module.blocks))
    if len(set(module.blocks)) < LAYERS:
        raise FEEDBACK.failure("layer_shared")
    if weights.count(module) > (TOKENS + CONTEXT + 2) * WIDTH + weights.count(module.blocks):
        raise FEEDBACK.failure("not_tied")
    full = torch.randint(TOKENS - 1, (BATCH, CONTEXT), generator=trial.generator)
    ids = full[:, :LENGTH]
    logits = _output(trial, module, ids, TOKENS)
    norm: Callable = nn.Identity()
    if close(logits, _logits(module, norm, ids), TOLERANCE):
        FEEDBACK.report(trial, "no_final_norm", "off-spec")
    else:
        _expect_layers(module, norm=None)
        norm = module.norm
    formula = partial(_logits, module, norm)
    mistakes = FEEDBACK.mistakes(
        positions_missed=lambda: formula(ids, scales=(1, 0)),
        starts_at_one=lambda: formula(ids, start=1),
        embeddings_scaled=lambda: formula(ids, scales=(WIDTH**0.5, 1)),
        layers_not_chained=lambda: formula(ids, blocks=slice(-1, None)),
        layers_not_chained__first=lambda: formula(ids, blocks=slice(1)),
        softmax_before_ce=[lambda: formula(ids).softmax(2), lambda: formula(ids).log_softmax(2)],
    )
    if compare(trial, logits, formula(ids), mistakes, FEEDBACK.finding("wrong_values__model"), TOLERANCE):
        Cases([full])(trial, formula, module)
        _check_small_input_and_gradients(trial, module, formula, full)
        (gradient,) = probes.gradients(trial, logits, [module.tokens.weight])
        if not trial.found("no_gradient") and (gradient is None or not gradient[-1].any()):
            FEEDBACK.report(trial, "not_tied__copy")  # no input has the last id


ATTENTION = Exercise(
    "gpt-attention",
    "class (width, heads) with forward(x) -> (B,T,width), (B,heads,T,T)",
    SelfAttention,
    _probe_attention,
    (nn.MultiheadAttention, F.multi_head_attention_forward, F.scaled_dot_product_attention),
)
BLOCK = Exercise(
    "gpt-block", "class (width, heads, attention, norm) with forward(x) -> x's shape", Block, _probe_block
)
MODEL = Exercise(
    "gpt-model",
    "class (n_tokens, context, width, layers, block, norm) with forward(ids) -> (B,T,n_tokens)",
    GPT,
    _probe_model,
)

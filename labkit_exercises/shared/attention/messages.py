"""The messages of the probes in this package. `AttentionAdapter.report` fills in `softmax` and `scramble`."""

from labkit_exercises.shared.feedback import Feedback

BY_INDEX = "A sentence's result depends on its position in the batch. "
LEAK = (
    "A position gives a weight of {weight:.2f} to a later one, so the future leaks. Is the mask applied to the "
    "scores that go into the softmax, and is the result kept?"
)
NOT_BROADCAST = "A mask of shape {shape} broadcasts to the weights, but yours does not apply it that way."
OTHER_MASK = (
    "Your code expects a mask of {words}. Here it is boolean and broadcasts to the weights, as {shape} does."
)

FEEDBACK = Feedback(
    off_spec=[
        "wrong_return",
        "extra_sublayer",
        "projected_values",
        "shared_projection",
        "no_projection__one",
        "no_projection__neither",
        "heads_share_projection",
        "heads_share_projection__slices",
        "scale_d_model",
        "no_output_projection",
        "no_projection__values",
        "shared_projection__values",
    ],
    warnings=["mask_shape__optional", "single_key", "mask_from_scores"],
    # adapter.py
    wrong_return="Your attention weights are a list. Return one tensor, with an axis for the heads.",
    swapped_returns="You return the weights first, but the context should come first.",
    wrong_shape="The axes of your {name} are ({axes}); the exercise asks for {asked}.",
    # mixing.py
    mask_wrong_axes=BY_INDEX + "Which two axes does your causal mask cover?",
    batch_of_two="It fails for a batch of exactly two. {failure.text}",
    equal_lengths_assumed="It fails with more queries than keys. {failure.text}",
    single_key="It fails for a sentence of one word. {failure.text}",
    softmax_over_queries="Your weights sum to 1 over the queries, not the keys, so each query's result depends on the "
    "others, later ones too. Which axis of your scores holds the keys?{hint}{softmax}",
    softmax_wrong_axis__batch="Your weights sum to 1 over the batch. Which axis holds the keys?",
    view_for_transpose="That is what happens when view or reshape is used to swap axes: the shape comes out right, "
    "but the numbers keep their old order.{scramble}",
    batch_mixed="Does a sum, a product or a softmax run along the batch axis?",
    batch_mixed__index=BY_INDEX + "Is the batch axis taken for another somewhere?",
    softmax_wrong_axis="Every weight is 1, as it is after a softmax over an axis of size 1. Which axis holds the keys?",
    softmax_wrong_axis__heads="Your weights sum to 1 over the heads. Which axis holds the keys?",
    mask_with_zero__causal="The future's weights are zero, but the others no longer sum to 1, so you apply the mask "
    "after the softmax. By then the future has already affected the other weights. Where should the mask go?",
    not_normalised="One query's weights should be positive and sum to 1; yours run from {low:.2f} to {high:.2f} and "
    "sum to {total:.2f}. Do you return what the softmax gives, and is it the last step?",
    argument_order="Changing only the values changed the weights. The order of the arguments is queries, keys, values.",
    scores_discarded="Your weights are the same for any input. Do the attention scores reach the softmax?",
    no_activation="Your weights are the same for any query. A query that only adds a constant to every attention "
    "score cancels in the softmax. Is the query used, and is there an activation function between the two layers?",
    queries_ignored="Changing the queries left the weights as they were. Is that argument used?",
    keys_ignored="Changing the keys left the weights as they were. Is that argument used?",
    qk_swapped="Identical keys got different weights, and identical queries made all the weights equal, so the "
    "queries and keys have exchanged roles. Which of them lies along each axis of your attention scores?",
    always_causal="Later keys get no weight, though this attention should not have a causal mask.",
    position_added_to_qk="Attention itself should not depend on position. Is anything that depends on position added "
    "to the queries, keys or scores?",
    # context.py
    values_ignored="Your context is a weighted sum of the keys. Which argument should be summed?",
    extra_sublayer="Your output is more than the weighted sum of the values: the queries are added to it, or it is "
    "normalized. The residual connection and the layer norm belong to the layer around the attention.",
    context_mismatch="Your context is not the sum of the values under the weights that you return. Which tensor "
    "multiplies the values, over which axis is the sum taken, and is anything applied afterwards?",
    projected_values="Your values pass through a linear layer, as in a Transformer. In this exercise they are summed "
    "unchanged.",
    context_mismatch__scaled="Your context is {factor:.3g} times the weighted sum of the values. Is it averaged or "
    "scaled again?",
    # projections.py
    not_dot_product="Your weights are not the softmax of a dot product, because doubling a query does not double its "
    "attention scores. Is there an activation function, a normalization or a second softmax on the way?",
    shared_projection="Exchanging a query and a key gives the same attention score, so one layer projects both. Each "
    "needs its own projection.",
    no_projection__one="Only one of the queries and keys passes through a learned layer before the dot product. Both "
    "should.",
    no_projection__neither="Neither the queries nor the keys pass through a learned layer before the dot product. "
    "Both should.",
    heads_share_projection="Every head gives the same weights. Does each have a projection of its own?",
    heads_share_projection__slices="Each head sees only its own slice of the input's features, so the input is split "
    "before it is projected. Every head should have its own view of the whole input.",
    no_scale="With queries and keys of size {width}, your attention scores are the plain dot products. Those grow "
    "with the size and saturate the softmax. What makes this attention 'scaled'?",
    scale_d_model="With {heads} heads your attention scores are √{heads} times too small, though with one head they "
    "would be right. How many features does each dot product sum over?",
    wrong_scale="With queries and keys of size {width}, your dot products are divided by {divisor:.3g}, but should be "
    "divided by {right:.3g}. Which size do you use, and how often do you apply the scale?",
    projection_twice="The values pass through {degree} layers, not {layers}, and one layer is called twice in a "
    "single forward. Follow the output from the weighted sum to the return.",
    no_output_projection="Each slice of your output comes from one head alone, so nothing mixes the heads after they "
    "are concatenated. How many projections does the formula have?",
    no_projection__values="The values are summed unchanged, but they need a learned projection, as the keys do.",
    shared_projection__values="A layer that projects the queries or keys projects the values too. Each needs its own.",
    # causality.py
    diagonal_masked="No position gives any weight to itself. That leaves the first position with nothing to attend "
    "to, so its weights are NaN or are spread over the future. On which side of your mask is the diagonal?",
    past_masked="Some earlier positions never get any weight, so your causal mask hides too much.",
    mask_flipped="Each position attends to later positions and never to earlier ones. Which axis of your attention "
    "scores holds the keys, and so which triangle is the future?",
    mask_with_zero__future="All future positions get the same positive weight, so their attention scores were set to "
    "a number near zero. What weight does the softmax give to a score of zero?",
    mask_with_zero__past="Some attention scores are set to a number near zero, which a softmax does not ignore.",
    mask_flipped__past="Your mask hides the earlier positions. Which triangle is the future?",
    future_leak=LEAK,
    mask_ignored__causal=LEAK,
    future_leak__output="Your mask is right, so look at what else mixes positions.",
    mask_from_scores="Your mask fails when an attention score is exactly zero. Build it from the positions, not from "
    "the scores.",
    # masks.py
    mask_shape__needed=NOT_BROADCAST,
    mask_shape__optional=NOT_BROADCAST,
    mask_with_zero__late="The masked weights are zero, but the rest no longer sum to 1, so the mask comes after the "
    "softmax. Where must it go, so that the hidden keys are left out of the denominator?",
    mask_changes_scores="Masking some keys changed the scores of the others. Compare your code with and without a "
    "mask.",
    mask_ignored__output="Your weights obey the mask, but changing a hidden token still changed the output. Which "
    "weights multiply the values?",
    mask_inverted="You hide the keys where the mask is True. Here True means 'may attend'.",
    mask_ignored="Your weights are the same with a mask as without. Is it applied before the softmax, and is the "
    "result kept? masked_fill returns a new tensor.",
    mask_with_zero="Hidden keys all get the same, positive weight, so their scores were set to a number near zero. "
    "What does the softmax make of a score of zero?",
    mask_misapplied="Your weights do not follow the mask: a hidden key gets as much as {weight:.2f}.",
    mask_shape=OTHER_MASK,
    mask_convention=OTHER_MASK,
)

"""The order of the passes and rearrangements."""

from collections.abc import Callable
from functools import partial

from gputune_flow.graph.dataflow import Dataflow
from gputune_flow.graph.nodes import Resized
from gputune_flow.graph.passes.affine_indices import simplify_indices
from gputune_flow.graph.passes.attention import fuse_attention
from gputune_flow.graph.passes.batch_norm import fold_batch_norm
from gputune_flow.graph.passes.coded_products import multiply_codes
from gputune_flow.graph.passes.exact_quotients import make_quotients_exact
from gputune_flow.graph.passes.group_norms import keep_channels_last
from gputune_flow.graph.passes.growing_concats import nest_growing_concats
from gputune_flow.graph.passes.lasting_codes import keep_codes
from gputune_flow.graph.passes.norms import recognise_norms
from gputune_flow.graph.passes.outer_products import multiply_outer_products
from gputune_flow.graph.passes.padding import fold_padding
from gputune_flow.graph.passes.rolls import look_up_rolls
from gputune_flow.graph.passes.sibling_matmuls import merge_sibling_matmuls
from gputune_flow.graph.passes.transposed_convs import split_into_phases
from gputune_flow.graph.passes.unused_rows import skip_unused_rows
from gputune_flow.graph.rearrangements import AFTER_BATCH_NORM, AROUND_RESIZES, Rearranger
from gputune_flow.workloads.hardware import TypePairs


def simplify(flow: Dataflow, products: TypePairs, rearranger: Rearranger) -> Dataflow:
    # Attention comes before the merging: it takes the scales off the projections of Q and K.
    passes: tuple[Callable[[Dataflow], Dataflow], ...] = (
        partial(rearranger.apply, AROUND_RESIZES),
        _look_up_resizes,
        simplify_indices,
        look_up_rolls,
        nest_growing_concats,
        fold_padding,
        keep_codes,
        partial(multiply_codes, products=products),
        fold_batch_norm,
        partial(rearranger.apply, AFTER_BATCH_NORM),
        recognise_norms,
        keep_channels_last,
        split_into_phases,
        fuse_attention,
        multiply_outer_products,
        skip_unused_rows,
        merge_sibling_matmuls,
        make_quotients_exact,
    )
    for run_pass in passes:
        flow = run_pass(flow)
    return flow


def _look_up_resizes(flow: Dataflow) -> Dataflow:
    return flow.rewritten(lambda node: node.of(*node.inputs), Resized)

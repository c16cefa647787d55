"""Give each Concat a buffer, which the makers of its parts can write into."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate

from gputune_flow.graph import views
from gputune_flow.graph.fusion.buffers import BufferTable, Place
from gputune_flow.graph.fusion.grouping import FusedGroup, Transfer, Unit
from gputune_flow.graph.fusion.terms import Read
from gputune_flow.graph.layout import Layout
from gputune_flow.graph.nodes import Concat, Node
from gputune_flow.workloads import Conv, ConvThenWindow, Matmul
from gputune_flow.workloads.operations import OnImages, channels_last
from gputune_flow.workloads.sizes import Size

Slot = tuple[Concat, int]  # one part of a Concat


class Concats:
    def __init__(
        self,
        units: Sequence[Unit],
        memory: BufferTable,
        storage_type: Callable[[Node], str],
        product_type: str,
    ) -> None:
        self._memory, self._storage_type, self._product_type = memory, storage_type, product_type
        self._parts: dict[Concat, tuple[Read, ...]] = {}
        self._starts: dict[Concat, list[Size]] = {}
        self._readers: defaultdict[Node, list[tuple[Unit, Read]]] = defaultdict(list)
        self._spatial: set[Node] = set()  # what convs and pools write or read
        self._places: dict[Concat, Place] = {}
        self._homes: dict[Node, Slot] = {}
        self.filled: set[Slot] = set()
        for unit in units:
            self._note(unit)
        self._types = {concat: self._type_of(concat) for concat in self._parts}
        for concat, parts in self._parts.items():
            for index, part in enumerate(parts):
                if self._may_live_in(part, concat):
                    self._homes.setdefault(part.source, (concat, index))

    def home_of(self, node: Node) -> tuple[Slot, Read] | None:
        """The slot where the node's first store should be, and how the Concat reads it."""
        slot = self._homes.get(node)
        return slot and (slot, self._parts[slot[0]][slot[1]])

    def place(self, concat: Concat) -> Place:
        """A Concat that is a part of another lives inside that one."""
        nested = [concat]
        while nested[-1] not in self._places and nested[-1] in self._homes:
            nested.append(self._homes[nested[-1]][0])
        for each in reversed(nested):
            if each not in self._places:
                self._places[each] = self._place_at_home(each) or self._allocate(each)
        return self._places[concat]

    def slice_of(self, slot: Slot) -> Place:
        concat, index = slot
        start = self._starts[concat][index]
        cut = views.Slice(concat.shape, concat.inputs[index].shape, concat.axis, start, 1)
        place = self.place(concat).viewed(views.joined((), [cut]))
        assert place is not None
        return place

    def _note(self, unit: Unit) -> None:
        if isinstance(unit, FusedGroup):
            reads = (*unit.operands, *unit.scores.reads, *unit.reads)
            if isinstance(unit.operation, OnImages):
                self._spatial.update(unit.members)
                if _keeps_channels(unit.operands[0]):
                    self._spatial.add(unit.operands[0].source)
        else:
            reads = unit.reads
            if isinstance(concat := unit.node, Concat):
                self._parts[concat] = reads
                sizes = (part.shape[concat.axis] for part in concat.inputs)
                self._starts[concat] = list(accumulate(sizes, initial=0))
                if any(read.source in self._spatial and _keeps_channels(read) for read in reads):
                    self._spatial.add(concat)
        for read in reads:
            self._readers[read.source].append((unit, read))

    def _type_of(self, concat: Concat) -> str:
        """The type that all its readers ask for, if there is one."""
        wanted = {self._wanted_type(unit, read) for unit, read in self._readers[concat]}
        return (wanted.pop() if len(wanted) == 1 else None) or self._storage_type(concat)

    def _wanted_type(self, unit: Unit, read: Read) -> str | None:
        if isinstance(unit, Transfer):
            return unit.dtypes.get(read)
        is_product = isinstance(unit.operation, Conv | ConvThenWindow | Matmul)
        is_factor = is_product and read not in unit.reads
        return self._product_type if is_factor and not unit.operand_types else None

    def _leaves_kernels(self, node: Node) -> bool:
        """Whether the caller or a segment takes it in row-major order."""
        return any(
            isinstance(unit, Transfer)
            and not isinstance(unit.node, Concat)
            and all(isinstance(move, views.Reshape) for move in read.view)
            for unit, read in self._readers[node]
        )

    def _may_live_in(self, part: Read, concat: Concat) -> bool:
        source = part.source
        if source in self._homes or views.inverse(part.view) is None:
            return False
        if isinstance(source, Concat):
            is_alone = len(self._readers[source]) == 1
            return not self._leaves_kernels(source) and (
                is_alone or self._types[source] == self._types[concat]
            )
        return self._storage_type(source) == self._types[concat]

    def _place_at_home(self, concat: Concat) -> Place | None:
        if (home := self.home_of(concat)) is None:
            return None
        slot, read = home
        place = self.slice_of(slot).viewed(views.inverse(read.view))
        if place is None or not place.layout.is_flat:
            return None
        self.filled.add(slot)
        return place

    def _allocate(self, concat: Concat) -> Place:
        rank = len(concat.shape)
        is_image = rank > 2 and concat in self._spatial
        order = channels_last(rank) if is_image and not self._leaves_kernels(concat) else None
        return self._memory.allocate(Layout.dense(concat.shape, order), self._types[concat])


def _keeps_channels(read: Read) -> bool:
    """As the view does that gives a 1-D conv its second spatial axis."""
    return all(isinstance(x, views.Reshape) and x.before[:2] == x.shape[:2] for x in read.view)

"""A recorded step as a dataflow graph, with the edits that fusion makes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

from pyconv.engine.op import Meta, Op

AnyOp = TypeVar("AnyOp", bound=Op, covariant=True)
Kind = TypeVar("Kind", bound=Op)


class Var:
    """A value: an input of the graph, or a result of `node`."""

    __slots__ = ("kept", "meta", "node", "users")

    def __init__(self, meta: Meta, node: Node[Op] | None = None) -> None:
        self.meta = meta
        self.node = node
        self.users: list[Node[Op]] = []  # once for each use
        self.kept = False  # the program still holds it

    @property
    def used(self) -> bool:
        return self.kept or bool(self.users)

    def made_by(self, kind: type[Kind]) -> Node[Kind] | None:
        return self.node if self.node and isinstance(self.node.op, kind) else None  # type: ignore[return-value]

    def only_user(self, kind: type[Kind]) -> Node[Kind] | None:
        """The node of this kind that alone needs the value, which fusing them then never has to store."""
        users = self.users_of(kind)
        return users[0] if users and len(self.users) == 1 and not self.kept else None

    def users_of(self, kind: type[Kind]) -> list[Node[Kind]]:
        return [user for user in self.users if isinstance(user.op, kind)]  # type: ignore[misc]


class Node(Generic[AnyOp]):
    """One call. `scalars` are positions in the run's scalars, and `position` is its place in the program."""

    __slots__ = ("inputs", "op", "outputs", "position", "scalars")

    def __init__(self, op: AnyOp, inputs: Sequence[Var | None], scalars: Sequence[int], position: int) -> None:
        self.op = op
        self.inputs = list(inputs)
        self.scalars = tuple(scalars)
        self.position = position
        self.outputs: list[Var] = []

    def input(self, index: int) -> Var:
        """An input that is never absent."""
        var = self.inputs[index]
        assert var is not None
        return var


class Graph:
    def __init__(self) -> None:
        self.inputs: list[Var] = []
        self.outputs: list[Var] = []
        self.held: set[Var] = set()  # the inputs that outlive the run
        self.nodes: dict[Node[Op], None] = {}  # an ordered set

    def add(
        self,
        op: Op,
        inputs: Sequence[Var | None],
        scalars: Sequence[int] = (),
        *,
        position: int,
        metas: Sequence[Meta] | None = None,
    ) -> list[Var]:
        """Add a call that runs at `position`, or as soon as a user needs it. Returns its results."""
        node = Node(op, inputs, scalars, position)
        node.outputs = [Var(meta, node) for meta in metas or op.results(*(v.meta if v else None for v in inputs))]
        for var in filter(None, inputs):
            var.users.append(node)
        self.nodes[node] = None
        return node.outputs

    def keep(self, var: Var) -> None:
        var.kept = True
        self.outputs.append(var)

    def replace(self, old: Var, new: Var) -> None:
        """Use `new` wherever `old` was used, and drop what is then not needed."""
        for user in old.users:
            user.inputs[user.inputs.index(old)] = new
        new.users += old.users
        if old.kept:
            new.kept = True
            self.outputs = [new if var is old else var for var in self.outputs]
        old.users, old.kept = [], False
        self.drop_unused(old.node)

    def substitute(self, old: Sequence[Var], op: Kind, inputs: Sequence[Var | None]) -> Node[Kind]:
        """Give `old` from a new call, which runs where the first of them was made."""
        assert old[0].node is not None
        new = self.add(op, inputs, position=old[0].node.position)
        for before, after in zip(old, new, strict=False):
            if before.used:
                self.replace(before, after)
        return new[0].node  # type: ignore[return-value]

    def drop_unused(self, start: Node[Op] | None) -> None:
        pending = [start]
        while pending:
            node = pending.pop()
            if node is not None and node in self.nodes and not any(var.used for var in node.outputs):
                del self.nodes[node]
                for var in filter(None, node.inputs):
                    var.users.remove(node)
                    pending.append(var.node)

    def prune(self) -> None:
        for node in reversed(list(self.nodes)):
            self.drop_unused(node)

    def each(self, kind: type[Kind]) -> Iterator[Node[Kind]]:
        """The nodes of this kind in program order, leaving out those that are dropped on the way."""
        for node in sorted((node for node in self.nodes if isinstance(node.op, kind)), key=lambda n: n.position):
            if node in self.nodes:
                yield node  # type: ignore[misc]

    def schedule(self) -> list[Node[Op]]:
        """All nodes in program order, but each after those whose results it reads."""
        done: dict[Node[Op], None] = {}
        for root in self.each(Op):
            stack = [root]
            while stack:
                waiting = [var.node for var in stack[-1].inputs if var and var.node and var.node not in done]
                if waiting:
                    stack += waiting
                else:
                    done[stack.pop()] = None
        return list(done)

"""Narrowing the board, for its page, its CSV file and the API alike."""

from dataclasses import dataclass

from django import forms

from devices.states import DeviceState
from jobs.board.fleet import Board, NodeBoard
from jobs.board.slots import Slot


class FilterForm(forms.Form):
    q = forms.CharField(required=False, max_length=255, help_text="Part of a node, user or UUID.")
    cluster = forms.CharField(required=False, max_length=255)
    model = forms.CharField(required=False, max_length=255, help_text="Its whole name.")
    team = forms.CharField(required=False, max_length=255, help_text="The holder's.")
    state = forms.CharField(required=False, help_text=f"One of: {', '.join(DeviceState.values)}.")

    def clean_state(self) -> str:
        state: str = self.cleaned_data["state"].lower()
        if state and state not in DeviceState.values:
            raise forms.ValidationError(f"Choose one of: {', '.join(DeviceState.values)}.")
        return state

    def filters(self) -> "Filters":
        """Without those that were refused."""
        self.is_valid()
        return Filters(**{name: text.casefold() for name, text in self.cleaned_data.items()})


@dataclass(frozen=True)
class Filters:
    q: str = ""
    cluster: str = ""
    model: str = ""
    team: str = ""
    state: str = ""

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def apply(self, whole: Board) -> Board:
        """A card stays, with all of its slices, if it or any of them matches."""
        if not self:
            return whole
        nodes = []
        for entry in whole.nodes:
            if self.cluster not in ("", entry.node.cluster.name.casefold()):
                continue
            named = self.q in entry.node.name.casefold()
            slots = [
                slot
                for slot in entry.slots
                if any(self._matches(part, named) for part in slot.with_slices())
            ]
            by_node_alone = named and not (self.model or self.team)
            unlisted = [s for s in entry.unlisted if by_node_alone and self.state in ("", s)]
            if slots or unlisted or (by_node_alone and not self.state):
                nodes.append(NodeBoard(entry.node, slots, unlisted))
        return Board(nodes)

    def _matches(self, slot: Slot, node_is_named: bool) -> bool:
        user, team = (slot.holder.user, slot.holder.team) if slot.holder else ("", "")
        return (
            (self.state in ("", slot.state) or (slot.is_idle and self.state == DeviceState.IDLE))
            and self.model in ("", slot.device.model.casefold())
            and self.team in ("", team.casefold())
            and (
                node_is_named or self.q in user.casefold() or self.q in slot.device.uuid.casefold()
            )
        )

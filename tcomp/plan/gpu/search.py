"""The layouts that the search over copies and memos prices for a GPU."""

from collections.abc import Callable

from tcomp.formats.layouts import hybrid_parts
from tcomp.ir.plan import GPU_LAYOUTS, Layout, LayoutKind
from tcomp.plan.candidates import flattenings
from tcomp.plan.copies import CopySearch
from tcomp.plan.gpu.pricing import pricing_of
from tcomp.plan.gpu.schedule import TeamSchedule
from tcomp.plan.pricing import Cost, StepPricing, copy_bytes, copy_cost
from tcomp.plan.setting import Setting

_KINDS: tuple[LayoutKind, ...] = ("csf", "coo", "fcoo", "hbcsf")


class TeamSearch(CopySearch):
    def pricings(self, stretch: range, layout: Layout) -> list[StepPricing]:
        for number in stretch:
            if (number, layout) not in self._pricings:
                schedule = TeamSchedule(self.setting, self.statements[number], (layout,), None)
                self._pricings[number, layout] = pricing_of(schedule)
        return super().pricings(stretch, layout)

    def copy(self, layout: Layout) -> Cost:
        if layout not in self._copies:
            self._copies[layout] = stored_cost(self.setting, self.source, layout)
        return self._copies[layout]

    def _plain_layouts(self, stretch: range) -> list[Layout]:
        layouts = super()._plain_layouts(stretch)
        if self.forced not in (None, *GPU_LAYOUTS):
            return layouts
        kinds = [kind for kind in _KINDS if self.forced in (None, kind)]
        if len(self.profile.type.sparse) == 1:  # a vector is stored alike in all of them
            kinds = ["coo"]
        # HB-CSF keeps no memos, so it is worth its price only for the statement whose result its root selects.
        serves = [len(stretch) == 1 and layout.order[0] in self.result_axes[stretch.start] for layout in layouts]
        return [
            Layout(layout.order, kind)
            for layout, served in zip(layouts, serves, strict=True)
            for kind in kinds
            if kind != "hbcsf" or served or self.forced
        ]

    def _refine(self, plain: Layout, time: Callable[[Layout], float]) -> None:
        """Tiles and sorted fibres serve one core's cache and its branch predictor, which leaves the shapes."""
        if self.forced:
            return super()._refine(plain, time)
        for flattened in flattenings(self.profile, Layout(plain.order)):
            time(flattened)


def stored_cost(setting: Setting, source: str, layout: Layout) -> Cost:
    """As `copy_cost`, for a layout that may be stored in parts."""
    if layout.kind != "hbcsf":
        return copy_cost(setting, source, layout)
    profile = setting.profiles[source]
    parts = hybrid_parts(layout, profile.type)
    sizes = (copy_bytes(profile.part(layout.order, slices), part) for slices, part in parts.items())
    return Cost(len(parts) * copy_cost(setting, source, Layout(layout.order)).time, sum(sizes))

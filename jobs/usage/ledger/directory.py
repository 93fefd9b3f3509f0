"""Maps the names in imported history to the site's users, teams, models and clusters."""

from collections import defaultdict
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, Q

from devices.models import Cluster, Device
from jobs.clusters.backends import own_name_of
from jobs.models import (
    Alias,
    ClusterGroup,
    LedgerState,
    Membership,
    Price,
    Rollup,
    Source,
    Stamp,
    Team,
)
from jobs.usage.ledger.rollups import not_rolled_up

IMPORTED = Q(source=Source.IMPORTED)
# The columns that hold text from an imported file, each with the lines on which it does.
AS_WRITTEN = {
    "user_name": IMPORTED & Q(user=None),
    "team_name": IMPORTED & Q(team=None),
    "model": IMPORTED,
    "cluster_name": IMPORTED,
}

Named = tuple[int | None, str]  # An id, if the name has one here, and its spelling.


def in_ledger(lines: Q, *columns: str) -> set[tuple[Any, ...]]:
    """The distinct values of these columns, read from the far fewer stamps where possible."""
    stamps = Stamp.objects.filter(Exists(Rollup.objects.filter(stamp=OuterRef("pk"))))
    return {
        values
        for rows in (stamps.exclude(outcome=""), not_rolled_up(LedgerState.read()))
        for values in rows.filter(lines).values_list(*columns).distinct()
    }


def written(column: str) -> list[str]:
    return sorted(text for (text,) in in_ledger(AS_WRITTEN[column], column) if text)


class Directory:
    def __init__(self) -> None:
        self.clusters = {cluster.name: cluster for cluster in Cluster.objects.all()}
        own = {
            "model": [
                *Device.objects.order_by("model").values_list("model", flat=True).distinct(),
                *Price.objects.values_list("model", flat=True),
            ],
            "cluster_name": list(self.clusters),
        }
        self._spellings: dict[str, dict[str, str]] = {}
        for column in AS_WRITTEN:
            texts = [*own.get(column, ()), *written(column)]
            self._spellings[column] = {text.lower(): text for text in reversed(texts)}
        self._spellings["cluster_name"] |= self._by_own_name()
        # Someone may have signed up under a name that earlier history uses. Its rows are not
        # theirs until an admin confirms the match.
        self._users: dict[str, Named] = {
            name.lower(): (pk, name)
            for pk, name in User.objects.values_list("pk", "username")
            if name.lower() not in self._spellings["user_name"]
        }
        self._teams: dict[str, Named] = {
            name.lower(): (pk, name) for pk, name in Team.objects.values_list("pk", "name")
        }
        self._aliases = {a.name.lower(): a for a in Alias.objects.select_related("user", "team")}
        self.first_teams: dict[int | None, str] = dict(
            Membership.objects.order_by("-id").values_list("user", "team__name")
        )

        self._groups: dict[str, dict[str, str]] = defaultdict(dict)
        mapped = ClusterGroup.objects.values_list("name", "cluster__name", "team__name")
        for group, cluster, team in mapped:
            self._groups[group][cluster] = team

    def _by_own_name(self) -> dict[str, str]:
        """Clusters by what they call themselves, where that names only one."""
        names = defaultdict(set)
        for name, cluster in self.clusters.items():
            for each in {name.lower(), own_name_of(cluster).lower()} - {""}:
                names[each].add(name)
        return {each: min(named) for each, named in names.items() if len(named) == 1}

    def spelling(self, column: str, text: str) -> str:
        """The site's spelling of a name, in any letter case, or else the ledger's."""
        return self._spellings[column].setdefault(text.lower(), text)

    def user(self, name: str) -> Named:
        if alias := self._aliases.get(name.lower()):
            if alias.user:
                return alias.user.pk, alias.user.username
        elif account := self._users.get(name.lower()):
            return account
        return None, self.spelling("user_name", name)

    def team(self, name: str) -> Named:
        return self._teams.get(name.lower()) or (None, self.spelling("team_name", name))

    def team_of_group(self, group: str, cluster: str) -> str:
        """With no cluster, the team that it has on all where it has one."""
        teams = {t for where, t in self._groups.get(group, {}).items() if cluster in ("", where)}
        return min(teams) if len(teams) == 1 else ""

    def team_of(self, user: str) -> str:
        """The default team for a row that names none."""
        if (alias := self._aliases.get(user.lower())) and alias.team:
            return alias.team.name
        return self.first_teams.get(self.user(user)[0], "")

"""The live wash list: which vehicles a tab, a site and a search give, and in which order."""

import json
from typing import NamedTuple

from sqlalchemy import ColumnElement, Text, case, cast, func, literal, or_, select, tuple_

from ...structures.tables import fold
from ..language import ENGLISH, Language
from ..phrases import Phrase
from ..wash_list import STATES, TABS, search_key
from .database import ListedVehicle
from .store import LINES, Listed, Store

CURSOR_PATTERN = r"^(\d,\d{1,4},\d{1,9}(\.\d{1,30})?(e-\d{1,3})?,[^\x00]*)?$"
"""What `cursor_of` returns, or nothing."""

_RANK = case({name: place for place, name in enumerate(STATES)}, value=ListedVehicle.state)

_STORED_WORDS = cast(ListedVehicle.words, Text)  # PostgreSQL cannot compare JSON


class Search(NamedTuple):
    """What staff typed, and the states and the stored words whose translations hold it."""

    key: str = ""
    states: tuple[str, ...] = ()
    words: tuple[str, ...] = ()

    @classmethod
    def in_language(cls, store: Store, text: str, language: Language) -> "Search":
        """Return a search that also finds what the list shows. Its own text is English."""
        key = search_key(text)
        if not key or language is ENGLISH:
            return cls(key)

        def holds_key(phrase: Phrase) -> bool:
            return key in search_key(language.say(phrase))

        with store.sessions() as session:
            stored = session.scalars(select(_STORED_WORDS).distinct()).all()
        return cls(
            key,
            tuple(state for state, name in STATES.items() if holds_key(name)),
            tuple(words for words in stored if holds_key(Phrase.load(json.loads(words)))),
        )


_ANY = Search()


def list_vehicles(
    store: Store,
    tab: str,
    site: str = "",
    search: Search = _ANY,
    limit: int | None = None,
    after: str = "",
) -> list[Listed]:
    """Return a tab's vehicles, the most urgent first, as `Decision.sort_key` has them.

    A search puts the vehicle of that name first, and then those whose names contain it.

    Args:
        after: the `cursor_of` the last vehicle on the page before. It is not for searches.
    """
    name = ListedVehicle.key.expression
    if store.engine.dialect.name == "postgresql":
        name = name.collate("C")  # the database's own order depends on its locale
    place = _RANK, -ListedVehicle.grade, -ListedVehicle.score, name
    query = LINES.where(*_filters(site, search), ListedVehicle.state.in_(TABS[tab]))
    if wanted := search.key:
        plate = func.replace(func.replace(ListedVehicle.key, "-", ""), "|", "")
        is_in_plate = plate.contains(wanted, autoescape=True)
        query = query.order_by(case((plate == wanted, 0), (is_in_plate, 1), else_=2))
    if after:
        rank, grade, score, key = after.split(",", 3)
        last = int(rank), -int(grade), -float(score), key
        query = query.where(tuple_(*place) > tuple_(*map(literal, last)))
    with store.sessions() as session:
        return [Listed(*row) for row in session.execute(query.order_by(*place).limit(limit))]


def count_vehicles(store: Store, site: str = "", search: Search = _ANY) -> dict[str, int]:
    """Return the number of vehicles in each state that some are in."""
    query = select(ListedVehicle.state, func.count()).group_by(ListedVehicle.state)
    with store.sessions() as session:
        return {row[0]: row[1] for row in session.execute(query.where(*_filters(site, search)))}


def found_elsewhere(store: Store, site: str, search: Search, limit: int) -> list[Listed]:
    """Return the best matches of a search that are not at a site, whatever their states."""
    if not (site and search.key):
        return []
    here = sum(count_vehicles(store, site, search).values())
    everywhere = list_vehicles(store, "all", search=search, limit=here + limit)
    return [each for each in everywhere if each.line.site_key != _site_key(site)][:limit]


def cursor_of(listed: Listed) -> str:
    """Return a vehicle's place in the list. It still holds when vehicles come and go."""
    line = listed.line
    return f"{list(STATES).index(line.state)},{line.grade},{abs(line.score)!r},{line.key}"


def _filters(site: str, search: Search) -> list[ColumnElement[bool]]:
    matches = [ListedVehicle.search.contains(search.key, autoescape=True)]
    if search.states or search.words:
        matches += [ListedVehicle.state.in_(search.states), _STORED_WORDS.in_(search.words)]
    wanted = [or_(*matches)]
    return [*wanted, ListedVehicle.site_key == _site_key(site)] if site else wanted


def _site_key(site: str) -> str:
    return fold(site.replace("\0", "")[:1000])  # PostgreSQL would refuse a NUL

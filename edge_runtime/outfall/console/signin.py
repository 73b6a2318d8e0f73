"""Signing in. The console has no accounts: it tries a login on the broker, and later acts with that same login."""

import secrets
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from math import ceil
from threading import Lock

from msgspec import Struct

from outfall.client.session import Session, TurnedAwayError, WrongProtocolError
from outfall.console.feed import Feed
from outfall.errors import OutfallError
from outfall.protocol.connection import Login, is_loopback
from outfall.site import Site

LIFETIME_S = 12 * 3600  # the longest shift
_PENALTY_S = 300  # for which a wrong password counts
# A stranger's guesses at a name must not easily shut its owner out, so that count is the loosest.
_MOST_WRONG = {"name at address": 5, "address": 20, "name": 50}
_MOST_SIGNED_IN = 1000
_LONGEST_NAME = 100
_AT_ONCE = 8  # sites that are tried


class TooManyGuessesError(OutfallError):
    pass


class Operator(Struct, frozen=True):
    login: Login
    sites: frozenset[str]  # those whose brokers took the login
    expires: float


class SignIns:
    """They are kept in memory only, so a restart ends them all."""

    def __init__(self, feeds: Mapping[str, Feed], *, on_network: bool, clock: Callable[[], float] = time.time) -> None:
        self._feeds, self._on_network, self._clock, self._lock = feeds, on_network, clock, Lock()
        self._operators: dict[str, Operator] = {}  # by token
        self._guesses: list[tuple[float, str, str]] = []  # time, address and name

    def operator(self, token: str) -> Operator | None:
        with self._lock:
            self._operators = {key: one for key, one in self._operators.items() if one.expires > self._clock()}
            return self._operators.get(token)

    def sign_in(self, name: str, password: str, address: str) -> str:
        """Returns the token for the browser to keep."""
        if not (name and name.isprintable() and len(name) <= _LONGEST_NAME):
            raise OutfallError(f"give your name, in up to {_LONGEST_NAME} characters")
        guess, login = self._count_guess(address, name), Login(name, password)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            faults = list(pool.map(lambda feed: self._fault(feed, login), self._feeds.values()))
        sites = frozenset(site for site, fault in zip(self._feeds, faults, strict=True) if fault is None)
        refusal = next((fault for fault in faults if isinstance(fault, TurnedAwayError)), None)
        with self._lock:
            if not refusal and guess in self._guesses:  # a broker that is down is nobody's mistake
                self._guesses.remove(guess)
            if not sites:
                raise refusal or next(filter(None, faults))
            token = secrets.token_urlsafe()
            self._operators[token] = Operator(login, sites, self._clock() + LIFETIME_S)
            if len(self._operators) > _MOST_SIGNED_IN:
                del self._operators[next(iter(self._operators))]
        return token

    def sign_out(self, token: str) -> None:
        with self._lock:
            self._operators.pop(token, None)

    def may_omit_password(self, site: Site) -> bool:
        return not self._on_network and is_loopback(site.broker.address[0])

    def _count_guess(self, address: str, name: str) -> tuple[float, str, str]:
        """It counts before it is tried, or many could be tried at once."""
        with self._lock:
            now = self._clock()
            guesses = self._guesses = [guess for guess in self._guesses if now - _PENALTY_S < guess[0] <= now]
            times = {
                "name at address": [when for when, *whose in guesses if whose == [address, name]],
                "address": [when for when, origin, _ in guesses if origin == address],
                "name": [when for when, _, tried in guesses if tried == name],
            }
            if oldest := [times[kind][-most] for kind, most in _MOST_WRONG.items() if len(times[kind]) >= most]:
                minutes = ceil((max(oldest) + _PENALTY_S - now) / 60)
                raise TooManyGuessesError(f"too many wrong passwords; try again in {minutes} min")
            guesses.append((now, address, name))
            return guesses[-1]

    def _fault(self, feed: Feed, login: Login) -> OutfallError | None:
        """Why this login is no good for this site."""
        site = feed.site
        if not (login.password or self.may_omit_password(site)):
            return OutfallError("give the password of your broker login")
        try:
            with Session(site, replay=feed.replay, login=login) as session:
                if not self.may_omit_password(site) and _lets_anyone_in(site):
                    return OutfallError(f"the broker of {site.name} takes any password; give it logins first")
                if self._on_network and session.status() is None:
                    return OutfallError(f"this login may not read {site.name}, or its broker has no status of it")
        except TurnedAwayError:
            return TurnedAwayError("the broker does not take that name and password")
        except OutfallError as error:
            return error
        return None


def _lets_anyone_in(site: Site) -> bool:
    """A broker with no logins takes every password, so that getting in proves nothing."""
    try:
        with Session(site, login=Login(f"outfall-check-{secrets.token_hex(4)}", secrets.token_hex(16))):
            return True
    except (TurnedAwayError, WrongProtocolError):  # some brokers refuse by hanging up
        return False

"""The notifier's one loop, and the order in which things are heard, stored and sent."""

import time
from collections import Counter, defaultdict
from concurrent.futures import FIRST_COMPLETED, wait
from pathlib import Path

from outfall.notifier.recipients import Recipient
from outfall.notifier.sending import Address, read_url
from outfall.notifier.state import State
from outfall.notifier.subscription import Subscription
from outfall.notifier.tracker import Notice, Tracker
from outfall.protocol.messages import NotifierStatus, RuleStatus
from outfall.site import Site
from outfall.times import Clock, format_time

_TURN_S = 0.2
_LONGEST_STOP_S = 30  # for the messages that are on their way


class Notifier:
    def __init__(self, sites: list[Site], state: Path, *, replay: bool, clock: Clock) -> None:
        self._clock = clock
        by_url: dict[str, Recipient] = {}
        self._recipients: dict[tuple[str, str], Recipient] = {}  # by site and rule
        for site in sites:
            for name in site.notify:
                url, where = read_url(site, name)
                if url not in by_url:
                    by_url[url] = Recipient(Address(url, where).send, clock, rehearsal=replay)
                self._recipients[site.name, name] = by_url[url]
        self._distinct = list(by_url.values())
        self._state = State(state, replay=replay)
        self.trackers = [self._state.load(site, clock.now()) for site in sites]
        self._subscriptions = [Subscription(tracker, clock, replay=replay) for tracker in self.trackers]
        for tracker in self.trackers:
            for name in tracker.site.notify:
                self._recipients[tracker.site.name, name].rules.append((tracker, name))
        self._collect()  # the session's id is on disk before the broker keeps anything under it

    def turn(self) -> None:
        if jump := self._clock.synchronise():
            for tracker in self.trackers:
                tracker.shift_timers(jump, self._clock.now())
        self._collect()
        due: dict[Recipient, list[Notice]] = defaultdict(list)
        for subscription in self._subscriptions:
            subscription.tend()
            tracker = subscription.tracker
            notices = tracker.notices(self._clock.now())
            self._state.save(tracker)
            subscription.acknowledge()
            subscription.report(self._status(tracker, notices))
            for notice in notices:
                due[self._recipients[tracker.site.name, notice.rule]].append(notice)
        for recipient in self._distinct:
            recipient.offer(due[recipient])

    def rest(self, seconds: float = _TURN_S) -> None:
        """It ends as soon as a message is out: a kill before that is stored would repeat it."""
        if sending := [recipient.sending for recipient in self._distinct if recipient.sending]:
            wait(sending, seconds, FIRST_COMPLETED)
        else:
            time.sleep(seconds)

    def stop(self) -> None:
        deadline = time.monotonic() + _LONGEST_STOP_S
        while any(recipient.sending for recipient in self._distinct) and time.monotonic() < deadline:
            self.rest()
            self._collect()
        for subscription in self._subscriptions:
            subscription.report(NotifierStatus("offline"))
            subscription.close()
        self._state.close()

    def _collect(self) -> None:
        for recipient in self._distinct:
            recipient.collect()
        for tracker in self.trackers:
            self._state.save(tracker)

    def _status(self, tracker: Tracker, notices: list[Notice]) -> NotifierStatus:
        waiting, rules = Counter(notice.rule for notice in notices if notice.occurrence), {}
        for name in tracker.site.notify:
            recipient = self._recipients[tracker.site.name, name]
            failure = recipient.failure or ("it failed before a restart" if name in tracker.failing() else None)
            last_sent = format_time(recipient.last_sent) if recipient.last_sent else None
            rules[name] = RuleStatus(failure, waiting[name], last_sent)
        disk = self._state.database.failure
        return NotifierStatus("online", rules=rules, problems=[f"it cannot store {disk}"] if disk else [])

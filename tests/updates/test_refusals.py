"""Each bad update is refused with its reason, by one device that goes on predicting throughout."""

import hashlib
import time
from contextlib import ExitStack

import pytest
from msgspec.structs import replace
from nacl.signing import SigningKey

from outfall.client.updates import Update
from outfall.errors import OutfallError
from outfall.models.bundle import MAX_BYTES, MAX_UNPACKED_BYTES
from outfall.protocol.orders import Order, sign
from outfall.times import WEEK
from outfall_training.fleet.signing import read_key
from tests.rig import Gateway, Mosquitto
from tests.updates.workshop import Works, booby_trapped, command, rebuilt, with_graph, with_manifest


@pytest.fixture(scope="module")
def works(tmp_path_factory, trained):
    folder = tmp_path_factory.mktemp("refusals")
    with ExitStack() as stack:
        stack.callback((broker := Mosquitto(folder).start()).stop)
        works = stack.enter_context(Works(folder, broker.port, trained.model))
        stack.callback(Gateway(works.hear).close)
        works.start()
        yield works


def ordered(works, bundle=None, key=None, **changes):
    bundle = rebuilt(works.original, comment="new") if bundle is None else bundle
    order = Order("activate", "works", False, time.time_ns() // 10**6, len(bundle), hashlib.sha256(bundle).hexdigest())
    return Update(sign(replace(order, **changes), key or read_key(works.key)), bundle)


def altered(works, order=lambda order: order, bundle=lambda bundle: bundle):
    update = ordered(works)
    return Update(order(update.order), bundle(update.bundle))


def replayed(works):
    works.send(update := ordered(works, works.original))
    return update


def overtaken(works):
    update = ordered(works, time=time.time_ns() // 10**6 - 1)
    works.flash(works.original)
    return update


def from_the_future(model):
    model.ir_version = 99


BAD_UPDATES = {
    "unsigned": (lambda w: altered(w, order=lambda order: order[64:]), "no signature"),
    "empty": (lambda w: Update(b""), "no signature"),
    "edited": (lambda w: altered(w, order=lambda order: order.replace(b"activate", b"shadow")), "no signature"),
    "foreign key": (lambda w: ordered(w, key=SigningKey.generate()), "no signature from a key in"),
    "foreign site": (lambda w: ordered(w, site="south"), "signed for the site 'south'"),
    "for a rehearsal": (lambda w: ordered(w, rehearsal=True), "signed for a rehearsal"),
    "replayed": (replayed, "is a replay"),
    "overtaken": (overtaken, "out of date"),
    "dated ahead": (lambda w: ordered(w, time=time.time_ns() // 10**6 + WEEK), "ahead of the device"),
    "unknown action": (lambda w: ordered(w, action="format"), "does not know"),
    "truncated": (lambda w: altered(w, bundle=lambda bundle: bundle[:-1]), "cut short"),
    "signed when truncated": (lambda w: ordered(w, w.original[:-100]), "not a whole zip"),
    "lengthened": (lambda w: altered(w, bundle=lambda bundle: bundle * 3), "not the one that was signed"),
    "swapped": (lambda w: altered(w, bundle=lambda bundle: bundle[:-1] + b"!"), "not the one that was signed"),
    "oversized": (lambda w: ordered(w, size=MAX_BYTES + 1), "over 64 MB"),
    "oversized order": (lambda w: Update(bytes(5000)), "over 4,096 bytes"),
    "zip bomb": (lambda w: ordered(w, rebuilt(w.original, {"bomb": bytes(MAX_UNPACKED_BYTES)})), "unpacks to over"),
    "too new a format": (lambda w: ordered(w, with_manifest(w.original, lambda m: m.update(format=99))), "version 99"),
    "too new for the runtime": (lambda w: ordered(w, with_graph(w.original, from_the_future)), "cannot load the model"),
    "another unit": (
        lambda w: ordered(w, with_manifest(w.original, lambda m: m["site"]["tags"]["nh4"].update(unit="g/l"))),
        "tags.nh4.unit = 'g/l'",
    ),
    "fails on single steps": (lambda w: ordered(w, booby_trapped(w.original, rows=1)), "out of data bounds"),
    "nothing to roll back to": (lambda w: w.signed("rollback"), "no previous model"),
    "nothing to promote": (lambda w: w.signed("promote"), "no shadow model"),
    "its own shadow": (lambda w: w.signed("shadow", w.original), "is the active one"),
}


@pytest.mark.parametrize("kind", BAD_UPDATES)
def test_a_bad_update_is_refused_with_its_reason_and_the_old_model_goes_on(works, kind):
    make, reason = BAD_UPDATES[kind]
    with pytest.raises(OutfallError, match=f"works refused: .*{reason}"):
        works.send(make(works))
    works.answers(works.first)
    assert works.models() == (works.first, None, None)
    assert [path.stem for path in works.state.glob("models/*.outfall")] == [works.first]


def test_a_file_that_is_no_update_is_named_and_never_overwritten(works):
    with pytest.raises(OutfallError, match=r"plant\.outfall is no signed update"):
        command("install", works.file, works.model)
    with pytest.raises(OutfallError, match="give -o another name"):
        works.order("flash", works.model, "-o", works.key)
    assert read_key(works.key)

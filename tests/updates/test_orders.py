import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from outfall.errors import OutfallError
from outfall.models.roles import Roles
from outfall.protocol.orders import verify
from outfall.site import Updates, load_site
from outfall_training.fleet.signing import read_key, signed_update
from tests.rig import write_site
from tests.updates.workshop import command


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    command("keygen", "-o", folder / "key")
    line = (folder / "key.pub").read_text().strip()
    site = load_site(write_site(folder / "site.toml", extra=f'[updates]\ntrusted_keys = ["{line} office laptop"]'))
    return site, signed_update(site, "activate", read_key(folder / "key"), b"a bundle").order


def test_keys_are_private_and_never_overwritten(tmp_path):
    command("keygen", "-o", key := tmp_path / "new/key")
    secret, public = key.read_text(), key.with_suffix(".pub")
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert len(public.read_text().splitlines()) == 1
    with pytest.raises(OutfallError, match="never overwritten"):
        command("keygen", "-o", key)
    assert key.read_text() == secret
    with pytest.raises(OutfallError, match=r"not its \.pub"):
        read_key(public)


def test_a_secret_key_in_the_site_file_is_refused_and_not_shown(tmp_path):
    command("keygen", "-o", tmp_path / "key")
    secret = (tmp_path / "key").read_text().strip()
    with pytest.raises(OutfallError, match="entry 1 is no public key") as refusal:
        load_site(write_site(tmp_path / "site.toml", extra=f'[updates]\ntrusted_keys = ["{secret}"]'))
    assert secret.split()[1] not in str(refusal.value)


@settings(derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_a_change_to_any_bit_of_an_order_is_noticed(signed, data):
    site, order = signed
    assert verify(order, site, rehearsal=False)[0].size == len(b"a bundle")
    changed = bytearray(order)
    changed[data.draw(st.integers(0, len(order) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    with pytest.raises(OutfallError, match="no signature"):
        verify(bytes(changed), site, rehearsal=False)


def test_with_no_trusted_key_every_order_is_refused(signed):
    with pytest.raises(OutfallError, match="trusts no key"):
        verify(signed[1], replace(signed[0], updates=Updates()), rehearsal=False)


def test_time_must_rise_across_keys_until_one_is_no_longer_trusted():
    roles = Roles(None, None, None, (), (), {"office": 5, "wrong clock": 9}, None)
    assert roles.newest_order(["office", "wrong clock", "new"]) == 9
    assert roles.newest_order(["office", "new"]) == 5

import pytest

from tests.payloads.gateway import BAD, T, router, send, values


def test_escapes_types_comments_and_times():
    lines = (
        b"# from the blower house\r\n"
        b'air\\ lane,z=1,a=x\\,y\\=z do=2.5,note="one \\" two,\n three=3",run\\ time=-4i,on=F,n=7u %d000000\r\n\n'
        b"air do=1e-1\n" % T
    )
    series = "air lane,a=x,y=z,z=1:"
    fields = {series + "do": 2.5, series + "run time": -4, series + "on": 0, series + "n": 7}
    expected = [(field, value, T) for field, value in fields.items()] + [("air:do", 0.1, None)]
    assert send(router(*fields, "air:do", series + "three"), lines) == expected


@pytest.mark.parametrize(
    ("quality", "value"),
    [("OK (0x0)", 4), ("The operation succeeded. StatusGood (0x0)", 4), ("StatusBadTimeout (0x800A0000)", BAD)],
)
def test_telegrafs_quality_field(quality, value):
    assert values(router("ua:do", format="influx"), f'ua Quality="{quality}",do=4'.encode()) == {"ua:do": value}


def test_a_format_can_say_what_is_good():
    plant = router("air:do", format="mine", formats={"mine": {"good": [0]}})
    assert values(plant, b"air do=4,quality=0i") == {"air:do": 4}


@pytest.mark.parametrize("line", [b"air do=", b"air,do=4", b'air do="4', b"air do=4 soon", b"air do=4,"])
def test_a_broken_line_is_refused(line):
    plant = router("air:do")
    assert send(plant, line) == []
    assert "line protocol" in plant.rejections["plant"].last

from serving.channel.control import Recording, Sample
from serving.supervisor.samples import Samples


def add(samples, kind, packed, taken_at=0.0):
    samples.add(Sample("model", "version", kind, Recording(packed, b""), taken_at))
    return [sample.recording.request for sample in samples.real]


def test_a_common_kind_does_not_push_a_rare_one_out_but_age_does():
    samples = Samples()
    add(samples, "rare", b"odd")
    for packed in (b"1", b"2", b"3"):
        kept = add(samples, "common", packed, taken_at=500)
    assert kept == [b"3", b"2", b"odd"]
    assert add(samples, "common", b"3", taken_at=1000) == [b"3", b"2"]


def test_the_sample_is_bounded():
    samples = Samples()
    for kind in range(20):
        kept = add(samples, str(kind), bytes([kind]))
    assert len(kept) == 6
    add(samples, "large", bytes(40 << 20))
    assert sum(map(len, add(samples, "larger", bytes(50 << 20)))) < 51 << 20

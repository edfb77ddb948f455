from repro_audit.shadow.output_pairing import pair_names


def pairs(a, b, **options):
    return sorted(map(tuple, pair_names(a, b, **options)), key=str)


def test_one_process_pairs_with_each_rank():
    assert pairs(["loss", "w"], ["rank0.loss", "rank1.loss"]) == [
        ("loss", "rank0.loss"),
        ("loss", "rank1.loss"),
        ("w", None),
    ]


def test_a_further_rank_pairs_with_the_first():
    two, three = ([f"rank{rank}.x" for rank in range(count)] for count in (2, 3))
    assert pairs(two, three) == [("rank0.x", "rank0.x"), ("rank0.x", "rank2.x"), ("rank1.x", "rank1.x")]


def test_a_resumed_series_pairs_by_its_end():
    full, resumed = ["loss", "loss#2", "loss#3", "w"], ["loss", "loss#2", "w"]
    assert pairs(full, resumed, resumed=True) == [("loss#2", "loss"), ("loss#3", "loss#2"), ("w", "w")]
    assert ("loss#3", None) in pairs(full, resumed)


def test_two_lone_outputs_pair_whatever_their_names():
    assert pairs(["output"], ["logits"]) == [("output", "logits")]

"""BVH files, features, waypoints and sampling; `check` on motion; and a logged motion in the report."""

import json
import random
import re
import warnings

import numpy as np
import pytest
import torch
from harness import rows
from hypothesis import given
from hypothesis import strategies as st

import dalsegno as ds
from dalsegno import motion
from dalsegno.motion import bvh, paths, waypoints
from dalsegno.motion.gait import GaitMetrics

ARM = """HIERARCHY
ROOT Base
{
  OFFSET 0 0 0
  CHANNELS 6 Zrotation Xposition Yposition Zposition Xrotation Yrotation
  JOINT Upper Arm
  {
    OFFSET 0 2 0
    CHANNELS 3 Yposition Xrotation Zrotation
    End Site
    {
      OFFSET 1 0 0
    }
  }
}
MOTION
Frames: 3
Frame Time: .0333333
0.00 0.00 0.00 0.00 0.00 0.00 2.00 0.00 0.00
90.00 5.00 0.00 0.00 0.00 0.00 3.00 0.00 0.00
0.00 0.00 0.00 0.00 0.00 0.00 2.00 90.00 90.00
"""
ARM_PLACES = [[[0, 0, 0], [0, 2, 0], [1, 2, 0]], [[5, 0, 0], [2, 0, 0], [2, 1, 0]], [[0, 0, 0], [0, 2, 0], [0, 2, 1]]]


@pytest.fixture(scope="module")
def walk(shared):
    return motion.load(shared / "motion/cmu16/16_17.bvh")  # With a left turn.


def gap(one, other):
    return np.abs(one.positions() - other.positions()).max() / one.skeleton.height


def resized(clip, factor):
    own = clip.skeleton
    moved = np.array([name.endswith("position") for each in own.channels for name in each])
    skeleton = motion.Skeleton(own.names, own.parents, np.array(own.offsets) * factor, own.channels)
    return motion.Animation(skeleton, clip.values * np.where(moved, factor, 1), clip.frame_rate)


def test_every_file_round_trips_and_agrees_with_pybvh(shared, tmp_path):
    import pybvh

    files, compared = sorted((shared / "motion").rglob("*.bvh")), 0
    for path in files:
        clip = motion.load(path)
        motion.save(tmp_path / "副本 1.bvh", clip)
        again, step = motion.load(tmp_path / "副本 1.bvh"), len(clip) // 40 + 1
        assert (again.skeleton.names, again.skeleton.channels) == (clip.skeleton.names, clip.skeleton.channels)
        assert (len(again), again.frame_rate) == (len(clip), pytest.approx(clip.frame_rate))
        assert np.abs(again.values - clip.values).max() < 1e-6 and gap(clip[::step], again[::step]) < 1e-6
        with warnings.catch_warnings(action="ignore"):
            try:
                theirs = pybvh.read_bvh_file(path).node_positions()
            except ValueError:
                continue
        assert np.abs(theirs[::step] - clip[::step].positions()).max() < 1e-6 * clip.skeleton.height, path
        compared += 1
    assert len(files) == 36 and compared >= 35


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n", 9).replace("\n0", "\r0").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.lower().encode("utf-8-sig"),
        lambda text: ("; exported\n\n" + text.replace("\n", " \t\n\n")).encode(),
        lambda text: text.replace(".", ",").rstrip().encode(),
        lambda text: re.sub(r"\s+{", " {", text).replace("Frames: ", "Frames:").encode(),
    ],
)
def test_each_joint_follows_its_own_channels_however_the_file_is_saved(saved, tmp_path):
    (tmp_path / "a.bvh").write_bytes(saved(ARM))
    clip = motion.load(tmp_path / "a.bvh")
    assert clip.frame_rate == 30 and clip.skeleton.names[1].lower() == "upper arm"
    np.testing.assert_allclose(clip.positions(), ARM_PLACES, atol=1e-12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Frames: 3", "Frames: 4", "line 21: it ends after 3 of its 4 frames"),
        ("Frames: 3", "Frames: 99999999999", "line 17: .* the limit for this skeleton is 11,184,810"),
        ("90.00 5.00", "90.00", "line 20: the frame has 8 values"),
        ("5.00", "nan", "line 20: 'nan'"),
        (".0333333", "0", "line 18: its frame time is 0"),
        ("CHANNELS 3", "CHANNELS 4", "line 9: it declares 4 channels"),
        ("Yposition Xrotation Z", "Wposition Xrotation Z", "line 9: 'Wposition' is no channel"),
        ("  }\n}", "  }", "line 15: 'MOTION' is out of place"),
        ("OFFSET 0 2 0", "OFFSET 0 2", "line 9: 'CHANNELS' stands where"),
    ],
)
def test_an_inconsistent_file_is_refused_with_its_line(old, new, message, tmp_path):
    (tmp_path / "a.bvh").write_text(ARM.replace(old, new))
    with pytest.raises(ds.DataError, match=f"a.bvh, {message}"):
        motion.load(tmp_path / "a.bvh")


@pytest.mark.parametrize("declared", [1, 2])
def test_frames_beyond_the_declared_number_are_read_with_a_warning(declared, tmp_path, cli, monkeypatch):
    text, message = ARM.replace("Frames: 3", f"Frames: {declared}"), f"has 3 frames and declares {declared}"
    (path := tmp_path / "a.bvh").write_text(text)
    with pytest.warns(UserWarning, match=f"a.bvh: it {message}"):
        np.testing.assert_allclose(motion.load(path).positions(), ARM_PLACES, atol=1e-12)
    status, out, errors = cli("check", tmp_path, "--json")
    (problem,) = (each for each in json.loads(out)["problems"] if each["kind"] == "frame-count")
    assert status == 0 and message in problem["message"] and message not in errors

    with pytest.raises(ds.DataError, match="line 22: the frame has 2 values"):
        bvh.parse(f"{text}0.00 0.00\n", path)
    monkeypatch.setattr(bvh, "MAX_JOINT_FRAMES", 6)
    with pytest.raises(ds.DataError, match="line 21: .* the limit for this skeleton is 2"):
        motion.load(path)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    for length in range(len(ARM) - 1):
        with pytest.raises(ds.DataError, match=r"line \d+"):
            bvh.parse(ARM[:length], tmp_path)


def test_a_fuzz_gives_results_or_data_errors(tmp_path):
    rng, read = random.Random(0), 0
    odd = [
        "",
        "\n",
        "\0",
        "-1",
        "1e400",
        "1e-400",
        "1e11",
        "1e-11",
        "inf",
        "1_0",
        "٣",
        "9" * 5000,
        "Xscale",
        "ROOT",
        ":",
    ]
    for _ in range(4000):
        words = re.split(r"(\s+)", ARM)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(words))
            words[at : at + rng.choice([0, 1, 1, 1, 6])] = [rng.choice(rng.choice([odd, words]))]
        try:
            clip = bvh.parse("".join(words), tmp_path).animation
        except ds.DataError:
            continue
        read += 1
        assert len(clip) == 3 and np.isfinite(clip.positions()).all()
    assert 100 < read < 2000


def test_resampling_and_mirroring(walk):
    assert len(walk.resampled(20)) == 87 and gap(walk.resampled(50)[::5], walk[::12][:44]) < 1e-9
    assert gap(walk.resampled(60).resampled(120)[:500], walk[:500]) < 0.03
    mirrored, names = walk[::6].mirrored(), walk.skeleton.names
    assert gap(mirrored.mirrored(), walk[::6]) < 1e-9
    left, right = walk[::6].positions()[:, names.index("LeftFoot")], mirrored.positions()[:, names.index("RightFoot")]
    assert np.abs(left * [-1, 1, 1] - right).max() < 0.03 * walk.skeleton.height
    assert (
        GaitMetrics(mirrored, "y").steps() == [1 - side for side in GaitMetrics(walk[::6], "y").steps()] == [1, 0] * 4
    )


def test_features_go_there_and_back_on_every_skeleton(shared):
    for path in sorted((shared / "motion/exporters").glob("*.bvh")):
        clip = motion.load(path)[:60:2]
        features = motion.Features.from_state_dict(json.loads(json.dumps(motion.Features([clip]).state_dict())))
        assert gap(clip, features.decode(*features.encode(clip))) < 1e-6, path


def test_features_know_nothing_of_place_direction_or_unit(walk):
    features = motion.Features([walk[::6]])
    poses, control, rate, _ = features.encode(walk[::6])
    assert control[:, 0].mean() * 0.0564 == pytest.approx(0.87, abs=0.1)  # Metres a second.
    assert np.degrees(control[:, 2].sum() / rate) == pytest.approx(90, abs=15)
    elsewhere = features.encode(resized(features.decode(poses, control, rate, start=(70, -30, 2.5)), 5.64))
    np.testing.assert_allclose(elsewhere.poses, poses, atol=1e-6)
    np.testing.assert_allclose(elsewhere.control, control, atol=1e-6)


def test_decode_takes_a_models_tensors(walk):
    features = motion.Features([clip := walk[::24]])
    poses, control, rate, start = features.encode(clip)
    made = torch.tensor(poses, requires_grad=True).bfloat16()
    assert gap(clip, features.decode(made, torch.tensor(control), rate, torch.tensor(start))) < 0.02
    with pytest.raises(ds.DataError, match="and a heading"):
        features.decode(poses, control, rate, (0, 0))


def test_another_rest_pose_is_another_skeleton_and_another_person_is_not(shared, walk):
    own, features = walk.skeleton, motion.Features([walk[::24]])
    offsets = np.array(own.offsets)
    for name in ("LeftForeArm", "LeftHand", "LeftFingerBase"):  # An A-pose.
        offsets[own.names.index(name)] = offsets[own.names.index(name), 0] * np.array([1, -1, 0]) / 2**0.5
    lowered = motion.Animation(motion.Skeleton(own.names, own.parents, offsets, own.channels), walk.values, 120)
    with pytest.raises(ds.DataError, match="another rest pose, in which 'LeftHand' lies"):
        features.encode(lowered)
    other = motion.load(shared / "motion/exporters/cmu_12_01_motionbuilder.bvh")[1::24]
    assert features.encode(other).poses.shape == (22, 96)


def test_sampling_is_as_in_moglow():
    told = []

    def step(noise, conditions):
        told.append(conditions[0].tolist())
        return weight * conditions.sum(1)[:, None, None]

    weight, control = torch.ones((), requires_grad=True), torch.arange(10.0, 60, 10)[None, :, None]
    poses = motion.sample(step, torch.tensor([[[1.0], [2.0]]], dtype=torch.float64), control)
    assert told == [[1, 2, 10, 20, 30], [2, 63, 20, 30, 40], [63, 155, 30, 40, 50]]
    assert poses.flatten().tolist() == [1, 2, 63, 155, 338]
    assert poses.dtype == torch.float64 and not poses.requires_grad
    assert motion.conditions(poses, control, 2)[0].tolist() == told
    assert motion.sample(step, torch.cat([poses] * 3, 1), control, context=2).equal(poses)


def test_sampling_has_a_temperature_and_a_seed():
    def drawn(frames=200, **options):
        return motion.sample(lambda noise, _: noise, torch.zeros(3, 1, 4), torch.zeros(3, frames, 2), **options)

    before = torch.get_rng_state()
    assert drawn(seed=1)[:, :50].equal(drawn(50, seed=1)) and not drawn(seed=1).equal(drawn(seed=2))
    assert drawn(seed=1, temperature=0.5).std() == pytest.approx(0.5, abs=0.03)
    assert torch.get_rng_state().equal(before) and not drawn(temperature=0).any()
    with pytest.raises(ds.ConfigError, match="temperature"):
        drawn(temperature=-1)
    with pytest.raises(ds.DataError, match="add an axis"):
        motion.sample(None, torch.zeros(2, 4), torch.zeros(9, 3))


@pytest.mark.parametrize(
    "text",
    [
        "time,x,z\n0,0,0\n2,1.5,-3\n",
        "Route 2\r\n\r\nZ (cm);X (cm);Time [s]\r\n0;0;10\r\n;;\r\n-3;1,5;12\r\n",
        '"t"\t"x"\t"y"\t"z"\n0\t0\t9\t0\n# on\n2\t1.5\t9\t-3',
        "# t x y\n0  0  0\n2 1.5  -3\n",
        't, x, z,\n0, 0, 0,\n2,"1,5", -3,\n',
        "Time (ms) X (cm) Z (cm)\n0 0 0\n2000 1.5 -3",
        "time_ms,x_m,z_m\n0,0,0\n2000,1.5,-3",
    ],
)
def test_waypoints_as_people_write_them(text, tmp_path):
    (tmp_path / "w.csv").write_bytes(text.encode("utf-8-sig"))
    places, times = waypoints.read(tmp_path / "w.csv", "y", 1)
    assert (places.tolist(), times.tolist()) == ([[0, 0], [1.5, -3]], [0, 2])


def test_waypoints_may_have_names(tmp_path):
    (tmp_path / "w.csv").write_text("name;x;z;time [min]\nstart;0;0;0\nthe door;1,5;-3;0,5")
    with pytest.warns(UserWarning, match="not name"):
        places, times = waypoints.read(tmp_path / "w.csv", "y", 1)
    assert (places.tolist(), times.tolist()) == ([[0, 0], [1.5, -3]], [0, 30])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "0 waypoints"),
        ("0,0,0\n1,2,3", "3 columns, and no header"),
        ("x,z\n0,0\n1,far", "line 3: z is 'far'"),
        ("x,z\n0,0\n1,5,2,5", "line 3: it has more than 2 values"),
        ("t,x,z\n0,0,0\n0,1,1", "line 3: the time is not after"),
        ("time,x\n0,0\n4,1", "line 1: the header does not name two"),
        ('x,z\n0,0\n"1,080",5', "line 3: the comma in 1,080"),
        ("x,z\n0,0\n1,1\nthe end", "line 4: x is 'the end'"),
        ("x;z\n0;0\n1.080;2,5", "line 3: the point in 1.080"),
        ("x,z\n0,0\n#REF!,4\n1,1", "line 3: x is '#REF!'"),
        ("t (frames),x,z\n0,0,0\n60,1,1", "line 1: the time is in 'frames'"),
        ("0,0\nx,z\n2,2\n1,1", "line 1: a waypoint stands above"),
        ("0,0\n0,0", "one place"),
        ("0,0\n0,1e9", "the limit is 3,600"),
    ],
)
def test_bad_waypoints_name_the_cause(text, message, tmp_path):
    (tmp_path / "w.csv").write_text(text)
    with pytest.raises(ds.DataError, match=message):
        waypoints.read(tmp_path / "w.csv", "y", 1)


@given(st.lists(st.lists(st.sampled_from([*'txyz019"#; ', "", "nan", "-2.5"]), max_size=4), max_size=5))
def test_any_table_gives_a_path_or_a_data_error(tmp_path_factory, table):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("\n".join(map(",".join, [*table, "11"])))
    try:
        with warnings.catch_warnings(action="ignore"):
            assert np.isfinite(paths.path_from_waypoints(*waypoints.read(path, "z", 1), 20)).all()
    except ds.DataError as error:
        assert "any.csv" in str(error)


def test_a_path_through_waypoints_faces_forward_and_stands_still():
    path = paths.path_from_waypoints(np.array([[0, 0], [8.0, 0], [8, 0], [8, -8]]), np.array([0, 4, 8, 12]), 20)
    control = paths.path_to_control(path, 20)
    np.testing.assert_allclose(control[[20, 120, 220]], [[2, 0, 0], [0, 0, 0], [2, 0, 0]], atol=1e-6)
    np.testing.assert_allclose(path[[0, -1]], [[0, 0, np.pi / 2], [8, -8, np.pi]], atol=1e-6)


def test_check_finds_what_is_wrong_with_motion(shared, walk, folder, tmp_path, cli):
    def variant(name, first, rate=60, edit=lambda values: None, size=1, frames=100):
        edit(values := walk.values[first::2][:frames].copy())
        motion.save(folder / f"{name}.bvh", resized(motion.Animation(walk.skeleton, values, rate), size))

    for number in range(3):
        variant(f"good{number}", number)
    variant("duplicate", 0)
    variant("frame-rate", 3, rate=30)
    variant("frame-time", 4, rate=1 / 16.6)
    variant("units", 5, size=2.54)
    variant("t-pose", 6, edit=lambda values: values[0, 3:].fill(0))
    variant("jump", 7, edit=lambda values: values[50:, 0].fill(99))
    variant("in-place", 9, edit=lambda values: values[:, :3:2].fill(0))
    variant("too-short", 8, frames=9)
    (folder / "truncated.BVH").write_bytes((folder / "good1.bvh").read_bytes()[:-900])
    (folder / "skeleton.bvh").write_text(
        (folder / "good2.bvh").read_text().replace("Head", "Skull").replace("0.0166666667", "0.04")
    )
    status, text, _ = cli("check", folder, "--json", "--html", tmp_path / "check.html")
    found = {
        (each["kind"], each["path"].rpartition(folder.name)[2][1:-4]): each for each in json.loads(text)["problems"]
    }
    kinds = ("frame-rate", "frame-time", "units", "t-pose", "jump", "in-place", "too-short", "truncated", "skeleton")
    assert status == 1 and found.keys() == {
        ("duplicate", "good0"),
        ("duplicate", "skeleton"),
        ("frame-rate", "skeleton"),
        *((kind, kind) for kind in kinds),
    }
    assert "frame 51" in found["jump", "jump"]["message"] and "inches" in found["units", "units"]["message"]
    assert found["truncated", "truncated"]["line"] > 200
    assert (tmp_path / "check.html").read_text("utf-8").count("Frames and path of") == 9
    assert "too-short 1 clip" in cli("check", folder, "--recipe", "motion")[1]
    assert cli("check", shared / "motion/cmu16/16_35.bvh")[0] == 0


def test_the_report_plays_a_motion_beside_its_target(walk, folder, cli, browser):
    with ds.Run(folder) as run:
        for step in run.steps(until=2):
            made, bare = walk[: 240 * step], torch.rand(5, 2, 3, requires_grad=True)
            run.log({"val/walk": ds.Motion(made, target=walk), "bare": ds.Motion(bare, 10, parents=[-1, 0])})
    assert rows(folder)[-1]["val/walk"] == {
        "type": "motion",
        "path": "media/val.walk/00000002.png",
        "frame_rate": 30,
        "frames": 120,
    }
    assert cli("report", folder)[0] == 0
    page = browser(folder / "report.html")
    slider, views = page.get_by_label("Frame of val/walk"), page.locator("canvas[aria-label$='of val/walk']")
    slider.scroll_into_view_if_needed()
    page.wait_for_function("() => document.querySelector('[aria-label=\"Frame of val/walk\"]').value > 3")
    pictures = set()
    for key in ("Home", "End"):
        slider.press(key)
        pictures.update(views.evaluate_all("views => views.map(view => view.toDataURL())"))
    assert len(pictures) == 6 and slider.input_value() == "119" and page.get_by_label("Target of bare").is_hidden()
    page.locator("#step").press("ArrowLeft")
    assert slider.input_value() == "59"


def test_a_motion_that_cannot_be_drawn_is_refused():
    with pytest.raises(ds.DataError, match="rate and bones"):
        ds.Motion(torch.zeros(5, 2, 3))
    with pytest.raises(ds.DataError, match=r"\[frames, 3, 3\], not \[5, 2, 3\]"):
        ds.Motion(torch.zeros(5, 2, 3), 10, parents=[-1, 0, 1])

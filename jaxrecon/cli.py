"""The command line: argument parsing, and nothing else."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jaxrecon
from jaxrecon.errors import InputError, TrainingError

_KINDS = """\
  of objects    shapenetpart, partnet, cub; your own images or meshes; procedural
  of rooms      front3d, pix3d, sunrgbd; generated rooms"""
_PRESETS = """\
  of objects    partfield, partonomic; its baselines unicorn, ast, base, deform, no-subdivision
  of rooms      dual-s3d, ssr
  Each is sized for an accelerator, and as NAME-small for a CPU."""
_OVERVIEW = f"""\
Start with `jaxrecon demo`. The usual order is then:
  jaxrecon data procedural --category chair --out data/chairs
  jaxrecon train partfield-small --data data/chairs --out runs/chairs
  jaxrecon report runs/chairs
  jaxrecon reconstruct runs/chairs chair.png --out meshes

kinds of data:
{_KINDS}

presets:
{_PRESETS}

`jaxrecon VERB --help` says more."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "jaxrecon",
        description="One picture in, a 3D object with named parts out.",
        epilog=_OVERVIEW,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def verb(name: str, summary: str, **options: Any) -> argparse.ArgumentParser:
        # Arguments that are left out take the defaults of the Python function.
        options |= {
            "argument_default": argparse.SUPPRESS,
            "allow_abbrev": False,
            "formatter_class": parser.formatter_class,
        }
        return verbs.add_parser(name, help=summary, description=summary, **options)

    demo = verb("demo", "Make chairs, train, score and export, in minutes and with no download.")
    demo.add_argument("--out", metavar="DIR", help="default: jaxrecon-demo")
    demo.add_argument("--steps", type=int, metavar="N", help="training steps")

    data = verb("data", "Prepare a data set from a download, your own files, or nothing.", epilog=f"kinds:\n{_KINDS}")
    data.add_argument("kind", metavar="KIND", help="see below")
    data.add_argument("--source", metavar="DIR", help="an unpacked download, or your own folder")
    data.add_argument("--out", metavar="DATA", required=True, help="a new folder")
    data.add_argument("--category", metavar="NAME", help="such as chair, table, airplane or mug")
    data.add_argument("--size", type=int, metavar="PIXELS", help="the pictures' side (default: 64; rooms: 324 or 648)")
    data.add_argument("--count", type=int, metavar="N", help="training objects or rooms (default: all, or 256 made)")
    data.add_argument("--shapenet", metavar="DIR", help="shapenetpart, partnet: draw ShapeNetCore's textured meshes")
    data.add_argument("--up", metavar="AXIS", help="meshes, rooms: the files' up axis (default: y)")
    data.add_argument("--front", metavar="AXIS", help="meshes, rooms: the way they face, as in --front=-y (default: x)")
    data.add_argument("--no-crop", dest="crop", action="store_false", help="images: keep the pictures' own framing")
    data.add_argument("--splits", metavar="DIR", help="published rooms: the split lists, if not in the source")
    data.add_argument("--priors", metavar="DIR", help="published rooms: the depth priors, if not in the source")

    epilog = f"presets:\n{_PRESETS}\n\nAny setting may follow, such as --minutes 15. --settings lists them."
    train = verb("train", "Train a model. The same command again resumes it.", epilog=epilog)
    train.add_argument("preset", metavar="PRESET", help="see below")
    train.add_argument("--data", metavar="DATA", help="a folder made by `jaxrecon data`")
    train.add_argument("--out", metavar="RUN", help="the run's folder")
    train.add_argument("--settings", action="store_true", help="list the preset's settings and stop")
    hosts = train.add_argument_group("several hosts, each running this command")
    hosts.add_argument("--distributed", action="store_true", help="find the others: on a TPU pod, or under Slurm")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="elsewhere: where the process of rank 0 listens")
    hosts.add_argument("--processes", type=int, metavar="N", help="with --coordinator: how many there are")
    hosts.add_argument("--rank", type=int, metavar="I", help="with --coordinator: which this is, from 0")

    evaluate = verb("eval", "Score a run against its data's 3D truth, or against its masks.")
    evaluate.add_argument("run", metavar="RUN")
    evaluate.add_argument("--data", metavar="DATA", help="default: the data it was trained on")
    evaluate.add_argument("--limit", type=int, metavar="N", help="score only the first N objects")
    evaluate.add_argument("--constant", action="store_true", help="the baseline: score the medoid or the mean shape")
    evaluate.add_argument("--shuffle", action="store_true", help="a control: score against another object's prediction")
    evaluate.add_argument("--meshes", metavar="DIR", help="also write the predictions, in their source files' frames")

    score = verb("score", "Score anyone's meshes. A missing prediction counts as a failure.")
    score.add_argument("predictions", metavar="PREDICTIONS", help="a mesh, or a folder of them named like the truth")
    score.add_argument("truth", metavar="TRUTH", help="a mesh, a folder of them, or a data set")
    score.add_argument("--no-parts", dest="parts", action="store_false", help="read no labels, and score only shapes")

    for scorer, others in ((evaluate, ", cub for masks, ssr for rooms"), (score, ", ssr")):
        scorer.add_argument("--protocol", metavar="NAME", help=f"partonomic (default), partonomic-no-icp{others}")
        scorer.add_argument("--split", help="train, val or test (default)")
        scorer.add_argument("--icp-points", type=int, metavar="N", help="that ICP fits (default: 3000; paper: 100000)")
        scorer.add_argument("--json", action="store_true", help="print one JSON object")
        scorer.add_argument("--out", metavar="FILE", help="also write each object's scores, as JSON")

    build = verb("reconstruct", "Turn pictures into GLBs with one named node a part, or an object of a room.")
    build.add_argument("run", metavar="RUN")
    build.add_argument(
        "images", metavar="IMAGE", nargs="+", help="pictures or their folders; a room, or a data set of rooms"
    )
    build.add_argument("--masks", metavar="FILE_OR_DIR", help="a mask, or a folder of masks named like the pictures")
    build.add_argument("--out", metavar="DIR", required=True, help="gets <stem>.glb and <stem>.sheet.png")
    build.add_argument("--formats", nargs="+", metavar="NAME", help="any of glb (default), obj, ply and gif; y is up")
    build.add_argument("--posed", action="store_true", help="turn each object as its picture shows it, not upright")
    room = build.add_argument_group("rooms")
    room.add_argument("--objects", metavar="FILE", help="JSON with categories and 2D boxes; or --masks DIR/chair_1.png")
    room.add_argument("--prior", metavar="FILE", help="relative inverse depth, as .npy or a grey picture")
    room.add_argument("--split", help="of a data set (default: test)")
    room.add_argument("--room", metavar="TEXT", help="of a data set: only rooms with this in their name")
    room.add_argument("--no-colour", dest="coloured", action="store_false", help="write the meshes without colours")
    room.add_argument("--view-size", type=int, metavar="PIXELS", help="each view's longer side (default: 324)")
    for group in (data, room):
        group.add_argument("--depth-model", metavar="ONNX", help="for rooms: an estimator that makes the depth prior")
    for group in (evaluate, room):
        group.add_argument("--resolution", type=int, metavar="N", help="for rooms: marching cubes' grid (default: 256)")
    for user in (evaluate, build):
        user.add_argument("--checkpoint", type=_checkpoint, metavar="WHICH", help="newest (default), best, or a step")

    report = verb("report", "Write one HTML page with curves, scores, cases and a 3D view, for one run or several.")
    report.add_argument("runs", metavar="RUN", nargs="+")
    report.add_argument("--out", metavar="FILE", help="default: report.html")
    report.add_argument("--data", metavar="DATA", help="default: the data that each was trained on")
    report.add_argument("--split", help="train, val or test (default)")
    report.add_argument("--limit", type=int, metavar="N", help="objects to score (default: 50)")

    bench = verb("bench", "Time this machine and check its results. Needs no data and no download.")
    bench.add_argument("--presets", nargs="*", metavar="PRESET", help="default: the full ones; on a CPU, three small")
    bench.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _checkpoint(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _print_scores(summary: dict[str, Any]) -> None:
    for name, value in summary.items():
        if isinstance(value, dict):
            print(f"{name:26}{'count':8}{'chamfer':10}f_score")
            for group, x in value.items():
                print(f"  {group:24}{x['count']:<8}{x['chamfer']:<10.2f}{x['f_score']:.1f}")
        else:
            print(f"{name:26}{value:.4f}" if isinstance(value, float) else f"{name:26}{value}")


def _train(
    overrides: list[str], preset: str, data: str = "", out: str = "", settings: bool = False, **hosts: Any
) -> None:
    import tyro

    from jaxrecon.runtime import join_processes
    from jaxrecon.verbs.training import find_preset

    if settings and not data:
        default = find_preset(preset)("chair", data, out)
    elif data and (out or settings):
        default = jaxrecon.preset(preset, data=data, out=out)
    else:
        raise InputError("`train` needs --data DATA and --out RUN.")
    arguments = ["--help"] if settings else overrides
    config = tyro.cli(jaxrecon.TrainConfig, default=default, args=arguments, prog=f"jaxrecon train {preset}")
    if hosts.pop("distributed", False) or hosts:
        join_processes(**hosts)
    print(jaxrecon.train(config))


def _run(verb: str, arguments: dict[str, Any], overrides: list[str]) -> None:
    if verb == "demo":
        _print_scores(jaxrecon.demo(**arguments).summary)
        print(f"Open {Path(arguments.get('out', 'jaxrecon-demo'), 'report.html')}. The GLBs are in meshes/, beside it.")
    elif verb == "data":
        info = jaxrecon.prepare_data(**arguments)
        print(f"{arguments['out']}: {info.category}, with the parts {', '.join(info.part_names)}")
        for split, count in info.objects.items():
            print(f"  {split}: {count} objects, {info.views[split]} views")
        print(f"Look at {Path(arguments['out'], 'contact_sheet.png')}")
    elif verb == "train":
        _train(overrides, **arguments)
    elif verb in ("eval", "score"):
        as_json, out = arguments.pop("json", False), arguments.pop("out", None)
        scores = (jaxrecon.evaluate if verb == "eval" else jaxrecon.score)(**arguments)
        if as_json:
            print(json.dumps(scores.summary))
        else:
            _print_scores(scores.summary)
        if out:
            scores.save(out)
    elif verb == "report":
        print(jaxrecon.report(*arguments.pop("runs"), **arguments))
    elif verb == "bench":
        result = jaxrecon.bench(arguments.get("presets"))
        print(json.dumps(result.as_json()) if "json" in arguments else result)
        if not all(check.passed for check in result.checks):
            sys.exit("jaxrecon: a self-check failed, so results from this machine should not be trusted.")
    else:
        print(*jaxrecon.reconstruct(**arguments), sep="\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one verb, and returns the exit status."""
    parser = _parser()
    known, overrides = parser.parse_known_args(argv)
    arguments = vars(known)
    verb = arguments.pop("verb")
    if overrides and verb != "train":
        parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    try:
        _run(verb, arguments, overrides)
    except (InputError, TrainingError, OSError) as error:
        print(f"jaxrecon: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("jaxrecon: interrupted.", file=sys.stderr)
        return 130
    return 0

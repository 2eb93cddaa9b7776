"""How often the go/no-go rule of examples/grasp_pose.py passes on a BOP scene, and how far off those grasps are.

python benchmarks/grasp.py SCENE MODEL...
"""

import runpy
from pathlib import Path

import cyclopts
import numpy as np
from scoring import markdown_table

import viewsphere
from viewsphere.evaluation.evaluate import evaluate

RULE = runpy.run_path(str(Path(__file__).parents[1] / "examples/grasp_pose.py"))


def main(scene: Path, *models: Path) -> None:
    """The grasp is at the centre of the object. A model's name is its id in the scene, unless there is only one."""
    rows = []
    for no_depth in (False, True):
        outcomes, errors_m = evaluate(scene, map(viewsphere.load, models), no_depth=no_depth).outcomes, []
        for outcome in outcomes:
            grasp = viewsphere.Pose(np.eye(3), outcome.model.shape.centre)
            if not RULE["objection"](outcome.detection, grasp):
                found = (outcome.detection.T_camera_object @ grasp).translation
                true = (outcome.truth.T_camera_object @ grasp).translation if outcome.truth else np.inf
                errors_m.append(np.linalg.norm(found - true))
        beyond = sum(error > RULE["CLEARANCE_M"] for error in errors_m)
        median = f"{1000 * np.median(errors_m):.1f} mm" if errors_m else ""
        rows.append(
            ["no" if no_depth else "yes", sum(bool(one.truth) for one in outcomes), len(errors_m), beyond, median]
        )
    print(markdown_table(["Depth", "Objects", "Passed", "Beyond the clearance", "Median error"], rows))


if __name__ == "__main__":
    cyclopts.run(main)

"""The pass of rasterizer_speed.py in PyTorch3D, with the paper's 50 layers. Prints its best seconds and its loss."""

import math
import sys
import time

import numpy as np
import torch
from pytorch3d.renderer import MeshRasterizer, OrthographicCameras, RasterizationSettings, TexturesUV, TexturesVertex
from pytorch3d.structures import Meshes

SIGMA = 1e-4
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def error(scene: dict[str, torch.Tensor]) -> torch.Tensor:
    size, batch = int(scene["size"]), len(scene["points"])
    faces = scene["faces"].long().repeat(batch, 1, 1)
    in_ndc = scene["points"] * torch.tensor([-2 / size, -2 / size, 1], device=DEVICE) + torch.tensor(
        [1, 1, 0], device=DEVICE
    )
    settings = RasterizationSettings(size, SIGMA * math.log(9999), 50, perspective_correct=False)
    fragments = MeshRasterizer(OrthographicCameras(device=DEVICE), settings)(Meshes(in_ndc, faces))
    colours = TexturesUV(scene["texture"], faces, scene["uv"].repeat(batch, 1, 1)).sample_textures(fragments)
    parts = Meshes(in_ndc, faces, TexturesVertex(scene["parts"])).sample_textures(fragments)
    opacity = (fragments.pix_to_face >= 0) / torch.exp(torch.relu(fragments.dists) / SIGMA)
    light = torch.nn.functional.pad(1 - opacity, (1, 0), value=1).cumprod(-1)
    image = torch.einsum("bhwk,bhwkc->bhwc", opacity * light[..., :-1], torch.cat([colours, parts], -1))
    return (torch.cat([image, 1 - light[..., -1:]], -1) - 0.3).square().mean()


def main() -> None:
    scene = {name: torch.from_numpy(array).to(DEVICE) for name, array in np.load(sys.argv[1]).items()}
    leaves = [scene[name].requires_grad_() for name in ("points", "texture", "parts")]
    times = []
    for _ in range(10 if DEVICE == "cuda" else 2):
        start = time.perf_counter()
        loss = error(scene)
        torch.autograd.grad(loss, leaves)[0].cpu()  # The copy waits for the device.
        times.append(time.perf_counter() - start)
    print(min(times), loss.item())


if __name__ == "__main__":
    main()

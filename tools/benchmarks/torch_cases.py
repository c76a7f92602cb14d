"""Cases in PyTorch, as a script that prints milliseconds: torch_cases.py CASE [--compile]

It imports nothing of this project. It runs on CUDA if there is a GPU, in bfloat16 autocast.
"""

import argparse
import copy
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH_SIZE, CLASS_COUNT, GROUP_SIZE = 32, 10, 4

Step = Callable[[], object]


class Whitening(nn.Module):
    """Whitens each of three equal parts of a batch by its own statistics."""

    def __init__(self, channels: int, group_size: int) -> None:
        super().__init__()
        self.group_size = group_size
        self.scale, self.shift = (nn.Parameter(x(channels, 1)) for x in (torch.ones, torch.zeros))

    def forward(self, x: Tensor) -> Tensor:
        parts = x.reshape(3, len(x) // 3, x.shape[1], -1).transpose(1, 2)
        rows = parts.reshape(3, x.shape[1] // self.group_size, self.group_size, -1).float()
        with torch.autocast(DEVICE, enabled=False):
            rows = rows - rows.mean(-1, keepdim=True)
            identity = torch.eye(self.group_size)
            covariance = 0.999 * rows @ rows.mT / rows.shape[-1] + 0.001 * identity
            lower = torch.linalg.cholesky_ex(covariance).L
            rows = torch.linalg.solve_triangular(lower, identity, upper=False) @ rows
        return (rows.reshape(parts.shape).transpose(1, 2) * self.scale + self.shift).reshape(
            x.shape
        )


def warp_images(images: Tensor) -> Tensor:
    matrices = torch.eye(2, 3) + 0.1 * torch.randn(len(images), 2, 3)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def mix_amplitudes(images: Tensor) -> Tensor:
    spectrum = torch.fft.rfft2(images)
    amplitude = spectrum.abs()
    mixed = amplitude.lerp(amplitude.roll(1, 0), torch.rand(len(images), 1, 1, 1))
    return torch.fft.irfft2(torch.polar(mixed, spectrum.angle()), images.shape[2:])


def create_resnet(is_whitened: bool) -> nn.Module:
    import torchvision

    model = torchvision.models.resnet18(num_classes=CLASS_COUNT)
    if is_whitened:
        model.bn1 = Whitening(64, GROUP_SIZE)
        for block in model.layer1:
            block.bn1, block.bn2 = Whitening(64, GROUP_SIZE), Whitening(64, GROUP_SIZE)
    return model.to(memory_format=torch.channels_last)


def create_training_step(case: str, is_compiled: bool, image_size: int) -> Step:
    """Return a step of the paper's MEC or FACT, on images that are already on the device."""
    is_fact = case == "resnet-fact"
    student = create_resnet(is_whitened=not is_fact)
    teacher = copy.deepcopy(student).requires_grad_(False)
    source, target = torch.rand(2, BATCH_SIZE, 3, image_size, image_size)
    labels, parameters = torch.randint(CLASS_COUNT, (BATCH_SIZE,)), list(student.parameters())
    optimizer = torch.optim.Adam(parameters, fused=True)

    def compute_loss(views: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            logits = student(views).float()
            if is_fact:
                soft_labels = (teacher(views).float().roll(BATCH_SIZE, 0) / 10).softmax(1)
                divergence = functional.kl_div(
                    (logits / 10).log_softmax(1), soft_labels, reduction="batchmean"
                )
                return functional.cross_entropy(logits, labels.repeat(2)) + 4 * divergence
        labeled, first, second = logits.log_softmax(1).chunk(3)
        return functional.nll_loss(labeled, labels) - 0.05 * (first + second).amax(1).mean()

    loss_function = torch.compile(compute_loss) if is_compiled else compute_loss

    def run_step() -> None:
        copies = mix_amplitudes(source) if is_fact else warp_images(target.repeat(2, 1, 1, 1))
        optimizer.zero_grad()
        loss_function(torch.cat([source, copies])).backward()
        optimizer.step()
        if is_fact:
            with torch.no_grad():
                torch._foreach_lerp_(list(teacher.parameters()), parameters, 0.0005)

    return run_step


def create_dinov2_step() -> Step:
    import transformers

    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").to(DEVICE)
    batches = torch.rand(BATCH_SIZE, 3, 224, 224).split(8)
    return torch.inference_mode()(lambda: [model(batch) for batch in batches])


def time_step(step: Step, min_seconds: float = 4) -> float:
    """Return the best milliseconds. A GPU is timed over 20 steps, so that it is never idle."""
    count, durations = 20 if DEVICE == "cuda" else 1, list[float]()
    while len(durations) < 3 or sum(durations[1:]) < min_seconds:
        start_time = time.perf_counter()
        for _ in range(count):
            step()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    return 1e3 * min(durations) / count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["resnet-mec", "resnet-fact", "dinov2"])
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--image_size", type=int, default=224)
    arguments = parser.parse_args()
    torch.set_default_device(DEVICE)
    torch.backends.cudnn.benchmark = True
    if arguments.case == "dinov2":
        print(time_step(create_dinov2_step()))
    else:
        print(
            time_step(create_training_step(arguments.case, arguments.compile, arguments.image_size))
        )

"""Training: `python -m reflect_jax.main --config=configs/clearnet.py:tiny --workdir=DIR --config.steps=60`."""

import argparse
import logging
import os
import sys

try:
    import jax
    from ml_collections import ConfigDict

    from data_pipelines.loader import Loader
    from reflect_jax.training.loop import train
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"training needs {error.name}, from the `train` extra: pip install '.[train]' in the source directory"
    ) from None

from reflect_jax.cli.console import print_error, print_message
from reflect_jax.methods.recipe_registry import create_recipe
from reflect_jax.nn.compilation import CONVOLUTION_OPTIONS
from reflect_jax.training.config import load_config
from reflect_jax.training.distributed import initialize_from_cluster, initialize_with_coordinator
from reflect_jax.training.prefetch import check_batch_size
from reflect_jax.training.workdir import Workdir

INTERRUPTED_EXIT_STATUS = 143


def run(config: ConfigDict, workdir: str | os.PathLike[str]) -> int:
    """Trains, and returns the step reached. A `workdir` with a checkpoint resumes from its stored config."""
    set_compiler_flags()
    config = Workdir(workdir).resolve_config(config)
    check_batch_size(config.batch_size)
    recipe = create_recipe(config)
    data = Loader(config.data, config.batch_size, config.seed, jax.process_index(), jax.process_count())
    return train(recipe, data, config, workdir)


def set_compiler_flags() -> None:
    """`pmap` takes no compiler options, so they are set in `XLA_FLAGS`, before JAX initializes its backend."""
    flags = [f"--{name}={value}" for name, value in CONVOLUTION_OPTIONS.items()]
    os.environ["XLA_FLAGS"] = " ".join(dict.fromkeys([*flags, *os.environ.get("XLA_FLAGS", "").split()]))


def parse_arguments(argv: list[str]) -> tuple[argparse.Namespace, dict[str, str]]:
    """Returns the options, and the `--config.KEY=VALUE` overrides."""
    parser = argparse.ArgumentParser(
        "python -m reflect_jax.main", epilog="--config.KEY=VALUE overrides a config key.", allow_abbrev=False
    )
    parser.add_argument("--config", required=True, help="FILE.py or a bundled name, optionally with :VARIANT")
    parser.add_argument("--workdir", required=True, help="a directory or gs:// URL; a run saved there resumes")
    parser.add_argument("--distributed", action="store_true", help="connect the hosts of a TPU pod or Slurm job")
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="or connect them at the address of process 0")
    parser.add_argument("--processes", type=int, help="with --coordinator: the process count")
    parser.add_argument("--process", type=int, help="with --coordinator: this process's index, from 0")
    for name in {argument.partition("=")[0] for argument in argv if argument.startswith("--config.")}:
        parser.add_argument(name, dest=name, help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if len({value is None for value in (options.coordinator, options.processes, options.process)}) > 1:
        parser.error("--coordinator, --processes and --process go together")
    overrides = {k.removeprefix("--config."): v for k, v in vars(options).items() if k.startswith("--config.")}
    return options, overrides


def main(argv: list[str]) -> int:
    """Sets up the process, trains, and returns the exit status."""
    options, overrides = parse_arguments(argv)
    logging.getLogger("absl").setLevel(logging.ERROR)
    for package in ("reflect_jax", "data_pipelines"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [logging.StreamHandler()], False
        logger.setLevel(logging.INFO)
    try:
        config = load_config(options.config, overrides)
        if options.coordinator:
            initialize_with_coordinator(options.coordinator, options.processes, options.process)
        elif options.distributed:
            initialize_from_cluster()
        workdir = Workdir(options.workdir)
        config = workdir.resolve_config(config)
        step = run(config, options.workdir)
    except (ValueError, OSError, FloatingPointError) as error:
        print_error(error)
        return 1
    if step < config.steps:
        print_message(f"Stopped and saved after step {step}. The same command resumes.")
        return INTERRUPTED_EXIT_STATUS
    print_message(f"Finished step {step}. The weights are in {workdir.weights_path}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

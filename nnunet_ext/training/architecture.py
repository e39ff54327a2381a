"""Fits a recipe's network to plans. The result is data, in the form that nnU-Net's plans give an architecture."""

from math import ceil
from typing import Any

from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from torch import nn

from nnunet_ext.acceleration.hardware import reuse_freed_memory
from nnunet_ext.acceleration.network import accelerate
from nnunet_ext.errors import UserError
from nnunet_ext.networks.external import ExternalNetwork, network_class
from nnunet_ext.training.recipe import ClassNetwork, DAUNetNetwork, Recipe, RMCNetNetwork

Architecture = dict[str, Any]

DAUNET, RMCNET = "nnunet_ext.networks.DAUNet", "nnunet_ext.networks.RMCNet"
EXTERNAL = "nnunet_ext.networks.external.ExternalNetwork"


def _daunet(network: DAUNetNetwork, planned: dict[str, Any]) -> dict[str, Any]:
    arguments = network.model_dump(exclude={"type", "widths", "width_factor", "activation"})
    if network.widths == "plans":
        arguments |= {key: planned[key] for key in ("features_per_stage", "kernel_sizes", "strides")}
    else:
        arguments |= {"features_per_stage": network.widths, "strides": [1] + [2] * (len(network.widths) - 1)}
    arguments["features_per_stage"] = [ceil(width * network.width_factor) for width in arguments["features_per_stage"]]
    if network.activation == "plans":
        arguments |= {key: planned[key] for key in ("norm_op", "norm_op_kwargs", "nonlin", "nonlin_kwargs")}
    return arguments


def _rmcnet(network: RMCNetNetwork, planned: dict[str, Any]) -> dict[str, Any]:
    arguments = network.model_dump(mode="json", exclude={"type", "widths"}) | {"features_per_stage": network.widths}
    if network.strides == "plans":
        strides = list(planned["strides"][1 : len(network.widths)])
        arguments["strides"] = strides + [[1, 1, 1]] * (len(network.widths) - len(strides))
    return arguments


def check_installed(recipe: Recipe) -> None:
    """Refuse a recipe whose network's class is missing."""
    if isinstance(recipe.network, ClassNetwork):
        try:
            network_class(recipe.network.name)
        except ValueError as error:
            raise UserError(f"{error}.") from None


def fit_architecture(recipe: Recipe, configuration: dict[str, Any]) -> Architecture:
    """The network that `recipe` means on one configuration of some plans."""
    network, planned = recipe.network, configuration["architecture"]
    if network.type == "plans":
        return planned
    if len(configuration["patch_size"]) != 3:
        raise UserError(
            "This trainer's network is three-dimensional, and the configuration is not. "
            "Use 3d_fullres, or train 2d with FastUNetTrainer."
        )
    if isinstance(network, ClassNetwork):
        name = EXTERNAL
        arguments = network.model_dump(exclude={"type"}) | {"patch_size": configuration["patch_size"]}
    elif isinstance(network, DAUNetNetwork):
        name, arguments = DAUNET, _daunet(network, planned["arch_kwargs"])
    else:
        name, arguments = RMCNET, _rmcnet(network, planned["arch_kwargs"])
    imports = [key for key in ("norm_op", "nonlin") if key in arguments]
    return {"network_class_name": name, "arch_kwargs": arguments, "_kw_requires_import": imports}


def plain_network(architecture: Architecture, inputs: int, outputs: int, *, deep_supervision: bool) -> nn.Module:
    """The network exactly as its class defines it, freshly initialised."""
    name = architecture["network_class_name"]
    try:
        return get_network_from_plans(
            name,
            architecture["arch_kwargs"],
            architecture["_kw_requires_import"],
            inputs,
            outputs,
            deep_supervision=deep_supervision,
        )
    except (ValueError, TypeError) as error:
        raise UserError(f"Cannot build the network {name.rpartition('.')[2]}: {error}") from error


def build_network(
    architecture: Architecture, inputs: int, outputs: int, *, deep_supervision: bool, bfloat16: bool | None = None
) -> nn.Module:
    """The network on the fast path. A class from elsewhere may assume a memory layout, so it is left as it is."""
    network = plain_network(architecture, inputs, outputs, deep_supervision=deep_supervision)
    if isinstance(network, ExternalNetwork):
        reuse_freed_memory()
        return network
    if not deep_supervision:  # nnU-Net's own networks leave idle heads trainable, and DDP would wait for them
        for head in list(getattr(getattr(network, "decoder", None), "seg_layers", []))[:-1]:
            head.requires_grad_(False)
    return accelerate(network, bfloat16=bfloat16)

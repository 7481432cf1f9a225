"""The value in the hook's state_dict()."""

from typing import Any

import torch


class SavedState(torch.Tensor):
    """A checkpoint's bytes on rank 0, and an empty tensor on the others.

    torch.distributed.checkpoint takes a tensor to be the same on all ranks, and to have its present
    size when it is loaded. This one has rank 0 write it as an object, which a load replaces whole.
    """

    def __create_write_items__(self, name: str, _value: object) -> list[Any]:
        from torch.distributed.checkpoint.metadata import MetadataIndex
        from torch.distributed.checkpoint.planner import WriteItem, WriteItemType

        item = WriteItem(index=MetadataIndex(name), type=WriteItemType.BYTE_IO)
        return [item] if self.numel() else []

    def __deepcopy__(self, _memo: object) -> torch.Tensor:
        """PyTorch's own refuses a subclass."""
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickles as a plain tensor, so that weights_only can load it."""
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

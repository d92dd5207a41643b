"""The `README.md` of a saved model."""

import json
from typing import Any

from huggingface_hub import ModelCardData
from torch import nn

from ..models import Network, Tree

_CARD = """---
{metadata}
---

# {title}

Trained with timm-sebow's `{recipe}` recipe.

{results}

## Use

```python
import timm, timm_sebow
from PIL import Image

model = timm.create_model("local-dir:path/to/this/folder", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
{inference}output = model(transform(Image.open("photo.jpg").convert("RGB"))[None])
print(model.pretrained_cfg["label_names"][output.argmax()])
```

## Data and architecture

```json
{facts}
```
"""


def write_card(model: nn.Module, recipe: str, data_name: str, class_names: list[str], results: str) -> str:
    """Users' names appear only as JSON strings in a code block, where nothing in them can become markup."""
    facts: dict[str, Any] = {"data": data_name, "classes": class_names}
    title = "An image classifier"
    if isinstance(model, Network):
        facts |= model.model_args()
    if isinstance(model, Tree):
        title = "A chain" if model.topology.is_chain else f"A neural tree with {len(model.topology.solvers)} leaves"
    metadata = ModelCardData(library_name="timm", pipeline_tag="image-classification", tags=["timm", "timm-sebow"])
    entries = ",\n".join(f'  "{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in facts.items())
    return _CARD.format(
        metadata=metadata.to_yaml(),
        title=title,
        recipe=recipe,
        results=results,
        inference='model.set_inference("single_path")\n' if isinstance(model, Tree) else "",
        facts=f"{{\n{entries}\n}}",
    )

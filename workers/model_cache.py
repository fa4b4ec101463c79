"""An LRU cache of loaded models."""

from functools import lru_cache

from pointproof import zoo
from pointproof.networks.loading import make_model
from pointproof.networks.model import Model
from pointproof.planning.plans import ModelVersion
from pointproof.settings import Settings
from pointproof.store import blobs
from pointproof.store.database import Database


class ModelCache:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._device = database, settings.device
        self.get_model = lru_cache(settings.warm_models)(self._load_model)

    def _load_model(self, model_version: ModelVersion) -> Model:
        name, digest = model_version.card.name, model_version.weights_sha256
        if model_version.version is not None:
            with self._database.read() as session:
                weights = blobs.read_blob(session, digest)
        else:
            weights = zoo.read_pinned_weights(name, digest)
        return make_model(model_version.card, weights, device=self._device)

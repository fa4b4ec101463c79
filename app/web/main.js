// The route table: each URL's view, and the navigation link that it highlights.

import { startRouter } from "./router.js";
import { showAttack } from "./views/attack.js";
import { showAudit } from "./views/audit.js";
import { showAuditComparison } from "./views/audit-comparison.js";
import { showCellShape, showCellShapes } from "./views/cell-shapes.js";
import { showDataset, showDatasets } from "./views/datasets.js";
import { createJobListView } from "./views/jobs.js";
import { showModel, showModels, showModelUpload } from "./views/models.js";
import { showAttackForm } from "./views/new-attack.js";
import { showAuditForm } from "./views/new-audit.js";
import { showModelForm } from "./views/new-model.js";
import { showPredictionForm } from "./views/new-prediction.js";
import { showPrediction } from "./views/prediction.js";

startRouter([
  ["/", showAttackForm, "#/"],
  ["/predictions/new", showPredictionForm, "#/predictions/new"],
  ["/audits/new", showAuditForm, "#/audits/new"],
  ["/attacks", createJobListView("attack"), "#/attacks"],
  ["/audits", createJobListView("audit"), "#/attacks"],
  ["/predictions", createJobListView("prediction"), "#/attacks"],
  ["/attacks/:id", showAttack, "#/attacks"],
  ["/audits/compare", showAuditComparison, "#/attacks"],
  ["/audits/:id", showAudit, "#/attacks"],
  ["/audits/:id/shapes", showCellShapes, "#/attacks"],
  ["/audits/:id/shapes/:position", showCellShape, "#/attacks"],
  ["/predictions/:id", showPrediction, "#/attacks"],
  ["/models", showModels, "#/models"],
  ["/models/uploads/new", showModelForm, "#/models"],
  ["/models/uploads/:id", showModelUpload, "#/models"],
  ["/models/:reference", showModel, "#/models"],
  ["/datasets", showDatasets, "#/datasets"],
  ["/datasets/:id", showDataset, "#/datasets"],
]);

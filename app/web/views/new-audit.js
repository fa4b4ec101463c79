// The form that starts an audit of a data set.

import { getJson, postJob } from "../api.js";
import {
  getReference,
  listTransferModels,
  loadClassifiers,
  loadDatasetResult,
  loadSpecs,
  loadSucceededJobs,
  selectModel,
} from "../catalog.js";
import { formatQuantity } from "../formatting.js";
import {
  buildAttackFields,
  createAttacksDraft,
  listAttackIds,
  NO_ATTACKS,
  renderAttackFields,
} from "../forms/audit-attacks.js";
import {
  renderCheckboxList,
  renderDetails,
  renderFormFooter,
  renderFormSection,
  renderSelectField,
  renderTextField,
} from "../forms/controls.js";
import { buildCorruptionSpecs, listCorruptionIds, renderCorruptionFields } from "../forms/corruptions.js";
import { createDatasetUpload } from "../forms/dataset-upload.js";
import { FieldError } from "../forms/field-errors.js";
import { loadDraft, showForm } from "../forms/form.js";
import {
  buildDefenseSpecs,
  buildSelectionSpecs,
  createSelection,
  renderDefenseFields,
  renderSelectionFields,
} from "../forms/methods.js";
import { parseSchemaValues, renderSchemaDetails, renderSchemaFields } from "../forms/schema.js";
import { nothing } from "../vendor/lit-html.js";
import { buildAuditOption } from "./audit.js";

const DATASET_FIELDS = ["up", "split", "dataset_variant"];
const CORRUPTION_GATE_FIELDS = ["max_mce", "max_corruption_error"];
const OTHER_FIELDS = ["target", "seed", "protocol", "batch_size", "low_frequencies", "check_accuracy"];

/** Resolves to the newest data sets' results, by reference. */
async function loadDatasets(signal) {
  const jobs = await Promise.all(
    (await loadSucceededJobs("dataset", signal)).map((job) => loadDatasetResult(job, signal)),
  );
  return new Map(jobs.map(({ result }) => [getReference(result), result]));
}

/** @param {ViewContext} context */
export async function showAuditForm(context) {
  const { query, signal } = context;
  const [specs, cards, datasets, audits, corruptionCatalog] = await Promise.all([
    loadSpecs(signal),
    loadClassifiers(signal),
    loadDatasets(signal),
    loadSucceededJobs("audit", signal),
    getJson("corruptions", signal),
  ]);
  const draft = loadDraft(context, {
    dataset: [...datasets.keys()][0] ?? "",
    datasetEntries: {},
    models: [selectModel(specs, cards)],
    transferModels: /** @type {string[]} */ ([]),
    attacks: createAttacksDraft(specs),
    externalSets: /** @type {string[]} */ ([]),
    defenses: createSelection(),
    corruptions: createSelection(),
    votingDefenses: createSelection(),
    baselineId: "",
    entries: { gate: "" },
  });

  function setDataset(dataset) {
    // The entries describe one data set. They stay for a first one, and for one that is being uploaded.
    if (draft.dataset && dataset !== draft.dataset) draft.datasetEntries = {};
    draft.dataset = dataset;
  }

  if (query.dataset) setDataset(query.dataset);
  else if (!datasets.has(draft.dataset)) setDataset("");
  draft.models = (cards.has(query.model) ? [query.model] : draft.models).filter((model) => cards.has(model));
  if (!audits.some(({ id }) => id === draft.baselineId)) draft.baselineId = "";

  const upload = createDatasetUpload({
    signal,
    reusesVersion: true,
    onStart() {
      setDataset("");
      updateForm();
    },
    onReady({ result }) {
      datasets.set(getReference(result), result);
      setDataset(getReference(result));
      updateForm();
    },
  });
  const listRelatedModels = () => listTransferModels(cards, draft.models);
  const listTransferTargets = () =>
    listRelatedModels().filter((model) => draft.transferModels.includes(model));
  const listOtherDatasets = () => [...datasets.keys()].filter((reference) => reference !== draft.dataset);
  const listExternalSets = () =>
    listOtherDatasets().filter((reference) => draft.externalSets.includes(reference));

  async function submitJob() {
    await upload.waitForUpload();
    if (!draft.dataset) throw new FieldError("dataset", "choose a data set, or upload one");
    if (!draft.models.length) throw new FieldError("models", "choose at least one model");
    const corruptions = buildCorruptionSpecs(corruptionCatalog, draft.corruptions);
    const certify = buildSelectionSpecs(specs.votingDefenses, draft.votingDefenses);
    const externalSets = listExternalSets().map((reference) => [reference.replace("@", "-v"), reference]);
    if (
      draft.attacks.suite === NO_ATTACKS &&
      !(corruptions.length || certify.length || externalSets.length)
    ) {
      throw new FieldError("suite", "without attacks, choose corruptions, a certificate or external clouds");
    }
    const spec = {
      dataset: draft.dataset,
      models: draft.models,
      transfer_to: listTransferTargets(),
      ...buildAttackFields(specs, draft.attacks),
      adversarial: externalSets.length ? Object.fromEntries(externalSets) : null,
      defenses: buildDefenseSpecs(specs.inputDefenses, draft.defenses),
      corruptions,
      certify,
      baseline: draft.baselineId ? await loadBaseline(draft.baselineId) : null,
      ...parseSchemaValues(specs.audit, { ...draft.datasetEntries, ...draft.entries }),
    };
    return postJob("audits", spec, { signal });
  }

  async function loadBaseline(auditId) {
    const { result } = await getJson(`audits/${auditId}`, signal);
    const fieldNames = Object.keys(specs.audit.$defs.Baseline.properties);
    return Object.fromEntries(fieldNames.map((name) => [name, result[name]]));
  }

  function renderDatasetFields() {
    const options = [...new Set([draft.dataset, ...datasets.keys()])].map((reference) => {
      const shapeCount = datasets.get(reference)?.shapes;
      const text = shapeCount ? `${reference} (${formatQuantity(shapeCount, "shape")})` : reference;
      return [reference, text || "choose one, or upload one"];
    });
    return [
      renderSelectField({
        id: "dataset",
        label: "Data set",
        options,
        value: draft.dataset,
        onChange: setDataset,
      }),
      upload.element,
      renderSchemaDetails("Axes, split and variant", "", specs.audit, DATASET_FIELDS, draft.datasetEntries),
    ];
  }

  function renderModelFields() {
    const label = "Also score the results on";
    const transferList = renderCheckboxList("transfer_to", label, listRelatedModels(), draft.transferModels);
    return [
      renderCheckboxList("models", "Models to attack", [...cards.keys()], draft.models),
      transferList === nothing ? nothing : renderDetails("Transfer", listTransferTargets(), transferList),
    ];
  }

  function renderExternalSets() {
    const label = "Data sets that hold adversarial versions of these shapes";
    const list = renderCheckboxList("adversarial", label, listOtherDatasets(), draft.externalSets);
    return list === nothing ? nothing : renderDetails("External clouds", listExternalSets(), list);
  }

  const renderGateFields = () => [
    renderSchemaFields("", specs.audit, ["limit", "min_robust_accuracy"], draft.entries),
    renderTextField({
      id: "gate",
      label: "gate",
      hint: "The verdict's budget, such as `linf:0.01` or `yaw:30`. Empty takes the suite's or the attacks'.",
      value: draft.entries.gate,
      onChange: (gate) => Object.assign(draft.entries, { gate }),
    }),
    renderSelectField({
      id: "baseline",
      label: "baseline",
      hint: "An earlier audit with the same shapes and attacks. Fail if robust accuracy is measurably lower.",
      options: [["", "none"], ...audits.map(buildAuditOption)],
      value: draft.baselineId,
      onChange: (baselineId) => Object.assign(draft, { baselineId }),
    }),
    renderSchemaDetails("Limits for corruptions", "", specs.audit, CORRUPTION_GATE_FIELDS, draft.entries),
  ];

  const renderSections = () => [
    renderFormSection("Shapes", "Their classes must be among the models' own.", renderDatasetFields()),
    renderFormSection(
      "Models",
      "Each is attacked, and scores the clouds made against the others.",
      renderModelFields(),
    ),
    renderFormSection("Attacks", "A suite is a versioned list of attacks.", [
      renderAttackFields(specs, draft.attacks, () => updateForm()),
      renderExternalSets(),
    ]),
    renderFormSection(
      "Defenses",
      "Optional. The results are also scored with each applied.",
      renderDefenseFields(specs.inputDefenses, draft.defenses),
    ),
    renderFormSection(
      "Corruptions",
      "Optional. Random faults that do not depend on the model.",
      renderCorruptionFields(corruptionCatalog, draft.corruptions),
    ),
    renderFormSection(
      "Certify",
      "Optional. The model votes, which gives a lower bound on its robust accuracy.",
      renderSelectionFields("certify", specs.votingDefenses, draft.votingDefenses),
    ),
    renderFormSection(
      "Size and gate",
      "Optional. With a minimum, such as 80%, or a baseline, the audit passes or fails.",
      renderGateFields(),
    ),
    renderFormFooter(
      renderSchemaDetails("Target, seed and more", "", specs.audit, OTHER_FIELDS, draft.entries),
    ),
  ];

  const updateForm = showForm(context, {
    draft,
    title: "Audit a data set",
    subtitle: "Attack every shape of a labeled data set, for success rates and a report to sign off on.",
    renderSections,
    submitLabel: "Start the audit",
    submitJob,
    listExpandedIds: () => ({
      attacks: listAttackIds(specs, draft.attacks),
      corruptions: listCorruptionIds(corruptionCatalog, draft.corruptions),
    }),
  });
}

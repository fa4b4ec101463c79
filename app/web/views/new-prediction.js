// The form that classifies one shape, and optionally certifies its label.

import { postJob } from "../api.js";
import { loadClassifiers, loadSpecs, selectModel } from "../catalog.js";
import { renderFormFooter, renderFormSection, renderSelectField } from "../forms/controls.js";
import { loadDraft, showForm } from "../forms/form.js";
import {
  buildDefenseSpecs,
  buildSelectionSpecs,
  createSelection,
  renderDefenseFields,
  renderSelectionFields,
} from "../forms/methods.js";
import { parseSchemaValues, renderSchemaDetails, renderSchemaFields } from "../forms/schema.js";
import { createShapeDraft, getShapeFile, renderShapeField, restoreShape } from "../forms/shape-field.js";

/** @param {ViewContext} context */
export async function showPredictionForm(context) {
  const { query, signal } = context;
  const [specs, cards] = await Promise.all([loadSpecs(signal), loadClassifiers(signal)]);
  const draft = loadDraft(context, {
    shape: createShapeDraft(),
    model: "",
    defenses: createSelection(),
    votingDefenses: createSelection(),
    entries: {},
  });
  draft.model = selectModel(specs, cards, query.model, draft.model);
  await restoreShape(context, draft.shape);

  function submitJob() {
    const spec = {
      model: draft.model,
      defenses: [
        ...buildSelectionSpecs(specs.votingDefenses, draft.votingDefenses),
        ...buildDefenseSpecs(specs.inputDefenses, draft.defenses),
      ],
      ...parseSchemaValues(specs.prediction, { ...draft.shape.entries, ...draft.entries }),
    };
    return postJob("predictions", spec, { file: getShapeFile(context), signal });
  }

  const renderSections = () => [
    renderFormSection("Shape", "A mesh is sampled into points, as the model's card says.", [
      renderShapeField(context, draft.shape, specs.formats, () => updateForm()),
      renderSchemaFields("", specs.prediction, ["up"], draft.shape.entries),
    ]),
    renderFormSection(
      "Model",
      "It knows only its own classes.",
      renderSelectField({
        id: "model",
        label: "Model",
        hint: cards.get(draft.model)?.description,
        options: [...cards.keys()],
        value: draft.model,
        onChange: (model) => Object.assign(draft, { model }),
      }),
    ),
    renderFormSection(
      "Defenses",
      "Optional. The shape is also classified with each applied.",
      renderDefenseFields(specs.inputDefenses, draft.defenses),
    ),
    renderFormSection(
      "Certify",
      "Optional. The model votes, and the margin of the vote proves how far its label holds.",
      renderSelectionFields("defenses", specs.votingDefenses, draft.votingDefenses),
    ),
    renderFormFooter(renderSchemaDetails("Seed", "", specs.prediction, ["seed"], draft.entries)),
  ];

  const updateForm = showForm(context, {
    draft,
    title: "Classify a shape",
    subtitle: "See what a model predicts for a file, such as the result of an attack.",
    renderSections,
    submitLabel: "Classify",
    submitJob,
  });
}

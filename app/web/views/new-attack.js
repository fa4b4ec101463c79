// The form that starts an attack on one shape.

import { postJob } from "../api.js";
import { listTransferModels, loadClassifiers, loadSpecs, selectModel } from "../catalog.js";
import {
  renderCheckboxList,
  renderDetails,
  renderFormFooter,
  renderFormSection,
  renderSelectField,
} from "../forms/controls.js";
import { loadDraft, showForm } from "../forms/form.js";
import {
  buildChoiceSpec,
  buildDefenseSpecs,
  createChoice,
  createSelection,
  renderChoiceFields,
  renderDefenseFields,
} from "../forms/methods.js";
import { parseSchemaValues, renderSchemaDetails, renderSchemaFields } from "../forms/schema.js";
import { createShapeDraft, getShapeFile, renderShapeField, restoreShape } from "../forms/shape-field.js";
import { html, nothing } from "../vendor/lit-html.js";

const describeModel = (card) =>
  card.output === "labels"
    ? `${card.description} It returns labels without scores: attack it with \`label-only\`.`
    : card.description;

/** @param {ViewContext} context */
export async function showAttackForm(context) {
  const { query, signal } = context;
  const [specs, cards] = await Promise.all([loadSpecs(signal), loadClassifiers(signal)]);
  const draft = loadDraft(context, {
    shape: createShapeDraft(),
    model: "",
    transferModels: /** @type {string[]} */ ([]),
    attack: createChoice(specs.attack.properties.attack.default.name),
    defenses: createSelection(),
    entries: /** @type {Entries} */ ({}),
  });
  await restoreShape(context, draft.shape);
  const listClasses = () => cards.get(draft.model)?.classes;

  function setModel(model) {
    draft.model = model;
    if (!listClasses().includes(draft.shape.entries.label)) delete draft.shape.entries.label;
    if (!["random", ...listClasses()].includes(draft.entries.target)) delete draft.entries.target;
    const relatedModels = listTransferModels(cards, [model]);
    draft.transferModels = draft.transferModels.filter((reference) => relatedModels.includes(reference));
  }

  function submitJob() {
    const spec = {
      model: draft.model,
      attack: buildChoiceSpec(specs.attacks, draft.attack),
      defenses: buildDefenseSpecs(specs.defenses, draft.defenses),
      transfer_to: draft.transferModels,
      ...parseSchemaValues(specs.attack, { ...draft.shape.entries, ...draft.entries }),
    };
    return postJob("attacks", spec, { file: getShapeFile(context), signal });
  }

  const renderClassField = (id, label, entries, firstOptions) =>
    renderSelectField({
      id,
      label,
      options: [...firstOptions, ...listClasses()],
      value: entries[id],
      onChange: (value) => Object.assign(entries, { [id]: value }),
    });

  const renderShapeFields = () => [
    renderShapeField(context, draft.shape, specs.formats, () => updateForm()),
    renderSchemaFields("", specs.attack, ["up"], draft.shape.entries),
  ];

  function renderModelFields() {
    const relatedModels = listTransferModels(cards, [draft.model]);
    const transferList = renderCheckboxList(
      "transfer_to",
      "Also score the result on",
      relatedModels,
      draft.transferModels,
    );
    return html`
      ${renderSelectField({
        id: "model",
        label: "Model",
        hint: describeModel(cards.get(draft.model)),
        options: [...cards.keys()],
        value: draft.model,
        onChange: setModel,
      })}
      <div class="fields">
        ${renderClassField("label", "True class", draft.shape.entries, [["", "whatever the model says"]])}
        ${renderClassField("target", "Target class", draft.entries, [
          ["", "any wrong class"],
          ["random", "a random wrong class"],
        ])}
      </div>
      ${relatedModels.length ? renderDetails("Transfer", draft.transferModels, transferList) : nothing}
    `;
  }

  const renderSections = () => [
    renderFormSection(
      "Shape",
      "A mesh is sampled into points, as the model's card says.",
      renderShapeFields(),
    ),
    renderFormSection("Model", "The classifier that is attacked.", renderModelFields()),
    renderFormSection(
      "Attack",
      "An empty field takes the default shown.",
      renderChoiceFields("attack", "Method", specs.attacks, draft.attack),
    ),
    renderFormSection(
      "Defenses",
      "Optional. The result is also scored with each applied.",
      renderDefenseFields(specs.defenses, draft.defenses),
    ),
    renderFormFooter(
      renderSchemaDetails("Seed and protocol", "", specs.attack, ["seed", "protocol"], draft.entries),
    ),
  ];

  setModel(selectModel(specs, cards, query.model, draft.model));
  const updateForm = showForm(context, {
    draft,
    title: "Attack a shape",
    subtitle: html`See how easily your 3D classifier is fooled. For rates over a labeled data set,
      <a href="#/audits/new">run an audit</a>.`,
    renderSections,
    submitLabel: "Run the attack",
    submitJob,
  });
}

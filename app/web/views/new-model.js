// The form that uploads a model's weights with its card.

import { showAlert } from "../alerts.js";
import { postJob } from "../api.js";
import { loadClassifiers, loadSpecs } from "../catalog.js";
import { renderFormFooter, renderFormSection, renderSelectField } from "../forms/controls.js";
import { renderDropZone } from "../forms/drop-zone.js";
import { getChosenFile, renderFileField, setChosenFile } from "../forms/file-field.js";
import { loadDraft, showForm } from "../forms/form.js";
import { buildChoiceSpec, createChoice, renderChoiceFields } from "../forms/methods.js";
import { formatEntry, parseSchemaValues, renderSchemaDetails, renderSchemaFields } from "../forms/schema.js";
import { html } from "../vendor/lit-html.js";

const PRIMARY_FIELDS = ["name", "classes", "points", "up", "normalization", "description"];

/** @param {ViewContext} context */
export async function showModelForm(context) {
  const { signal } = context;
  const [specs, cards] = await Promise.all([loadSpecs(signal), loadClassifiers(signal)]);
  const draft = loadDraft(context, {
    filename: "",
    architecture: createChoice("onnx"),
    entries: /** @type {Entries} */ ({}),
  });
  const otherFields = Object.keys(specs.card.properties).filter(
    (name) => name !== "architecture" && !PRIMARY_FIELDS.includes(name),
  );

  function submitJob() {
    const card = {
      architecture: buildChoiceSpec(specs.architectures, draft.architecture),
      ...parseSchemaValues(specs.card, draft.entries),
    };
    const file = getChosenFile(context, "there are no weights yet: drop an ONNX or a safetensors file");
    return postJob("models", card, { file, signal });
  }

  function selectWeights(file) {
    setChosenFile(context, draft, file);
    updateForm();
  }

  async function loadCardFile(file) {
    try {
      const { architecture, ...fields } = JSON.parse(await file.text());
      const { name, ...parameters } =
        typeof architecture === "string" ? { name: architecture } : architecture;
      Object.assign(draft, {
        architecture: { name, entries: buildEntries(parameters) },
        entries: buildEntries(fields),
      });
      updateForm();
    } catch {
      showAlert(`${file.name} is not a model card: expected a JSON object with an \`architecture\``);
    }
  }

  const renderCardFields = () => [
    renderDropZone({
      id: "card-file",
      label: "Card file",
      prompt: "Drop a card.json here to fill in the fields",
      hint: "`pointproof train` and `pointproof harden` write one beside the weights",
      onFile: loadCardFile,
    }),
    renderChoiceFields("architecture", "Architecture", specs.architectures, draft.architecture),
    renderSchemaFields("", specs.card, PRIMARY_FIELDS, draft.entries),
    renderSelectField({
      id: "classes-source",
      label: "Copy the classes of",
      options: [["", "choose a model"], ...cards.keys()],
      onChange: (model) => Object.assign(draft.entries, { classes: formatEntry(cards.get(model)?.classes) }),
    }),
  ];

  const renderSections = () => [
    renderFormSection(
      "Weights",
      html`The file is stored as it is. <code>pointproof models add</code> also converts PyTorch checkpoints, and
        removes source paths from an ONNX file.`,
      renderFileField(context, draft, {
        label: "Weights file",
        prompt: "Drop the weights here, or choose a file",
        hint: "ONNX, or safetensors that Pointproof wrote",
        onFile: selectWeights,
      }),
    ),
    renderFormSection("Card", "What the weights do not say about the model.", renderCardFields()),
    renderFormFooter(
      renderSchemaDetails("Other fields of the card", "", specs.card, otherFields, draft.entries),
    ),
  ];

  const updateForm = showForm(context, {
    draft,
    title: "Upload a model",
    subtitle: "A name that is used again gets a new version.",
    renderSections,
    submitLabel: "Upload the model",
    submitJob,
  });
}

/** @returns {Entries} */
function buildEntries(fields) {
  const entries = Object.entries(fields).map(([name, value]) => [
    name,
    typeof value === "boolean" ? value : formatEntry(value),
  ]);
  return Object.fromEntries(entries);
}

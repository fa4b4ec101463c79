// The audit form's attacks: a suite, a list with sweeps, or none.

import { withErrorAlert } from "../alerts.js";
import { formatBudget } from "../formatting.js";
import { html, nothing, repeat } from "../vendor/lit-html.js";
import { renderSelectField } from "./controls.js";
import { buildChoiceSpec, countSweepSpecs, createChoice, renderChoiceFields } from "./methods.js";

/** @typedef {{suite: string, choices: import("./methods.js").Choice[]}} AttacksDraft */

// Neither is a valid name of a suite.
const CUSTOM_ATTACKS = "";
export const NO_ATTACKS = "-";

const HINTS = {
  [CUSTOM_ATTACKS]:
    "Several numbers in one field, such as `0.01, 0.02, 0.05`, make a sweep and draw a curve.",
  [NO_ATTACKS]: "Only the corruptions, certificates and external clouds below are evaluated.",
};

const createDefaultChoice = (specs) => createChoice(specs.attack.properties.attack.default.name);

/** @returns {AttacksDraft} */
export const createAttacksDraft = (specs) => ({
  suite: specs.suites[0].name,
  choices: [createDefaultChoice(specs)],
});

/** @param {AttacksDraft} draft */
export function buildAttackFields(specs, draft) {
  const { suite, choices } = draft;
  if (suite === NO_ATTACKS) return {};
  if (suite !== CUSTOM_ATTACKS) return { suite };
  return { attacks: choices.map((choice) => buildChoiceSpec(specs.attacks, choice, true)) };
}

/**
 * Returns the id of the fields of each attack that the API expands the sweeps to.
 * @param {AttacksDraft} draft
 */
export function listAttackIds(specs, draft) {
  return draft.choices.flatMap((choice, index) =>
    Array(countSweepSpecs(specs.attacks, choice)).fill(`attacks.${index}`),
  );
}

/** @param {AttacksDraft} draft */
export function renderAttackFields(specs, draft, onChange) {
  const { choices } = draft;

  function addAttack() {
    choices.push(createDefaultChoice(specs));
    onChange();
  }

  function renderAttackCard(choice, index) {
    function removeAttack() {
      choices.splice(index, 1);
      onChange();
    }
    return html`
      <div class="card stack" role="group" aria-label="Attack ${index + 1}">
        ${renderChoiceFields(`attacks.${index}`, "Method", specs.attacks, choice)}
        <button type="button" class="link" ?hidden=${choices.length === 1} @click=${withErrorAlert(removeAttack)}>
          Remove
        </button>
      </div>
    `;
  }

  const renderCustomAttacks = () => html`
    ${repeat(choices, (choice) => choice, renderAttackCard)}
    <p><button type="button" @click=${addAttack}>Add an attack</button></p>
  `;

  const suite = specs.suites.find(({ name }) => name === draft.suite);
  return [
    renderSelectField({
      id: "suite",
      label: "Suite",
      hint: suite ? `${suite.description} Its gate is ${formatBudget(suite.gate)}.` : HINTS[draft.suite],
      options: [
        ...specs.suites.map(({ name }) => name),
        [CUSTOM_ATTACKS, "my own list of attacks"],
        [NO_ATTACKS, "no attacks"],
      ],
      value: draft.suite,
      onChange: (name) => Object.assign(draft, { suite: name }),
    }),
    draft.suite === CUSTOM_ATTACKS ? renderCustomAttacks() : nothing,
  ];
}

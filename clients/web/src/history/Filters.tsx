import { ActionState } from "@interlock/client";
import { buildLink, navigate, updateParameters, useRoute } from "../route";
import { formatEnumName } from "../text/format";
import { Button } from "../ui/Button";

const FIELDS = [
  ["agent", "Agent", "Any agent"],
  ["session", "Session", "Any session"],
  ["path", "Path", "Any file or directory"],
] as const;
const STATES = Object.keys(ActionState).filter((name) => !/^\d|^UNSPECIFIED$/.test(name));

/** The history's filter fields, which are stored in the route parameters. */
export function Filters() {
  const { id: _id, ...filters } = useRoute((route) => route.parameters);
  return (
    <search className="filters">
      {FIELDS.map(([name, label, placeholder]) => (
        <label key={name} className="field">
          {label}
          <input
            placeholder={placeholder}
            autoCapitalize="off"
            spellCheck={false}
            value={filters[name] ?? ""}
            onChange={(event) => updateParameters({ [name]: event.target.value })}
          />
        </label>
      ))}
      <label className="field">
        State
        <select
          value={filters.state ?? ""}
          onChange={(event) => updateParameters({ state: event.target.value })}
        >
          <option value="">Any state</option>
          {STATES.map((name) => (
            <option key={name} value={name}>
              {formatEnumName(name)}
            </option>
          ))}
        </select>
      </label>
      {Object.keys(filters).length > 0 && (
        <Button onClick={() => navigate(buildLink("history"))}>Clear</Button>
      )}
    </search>
  );
}

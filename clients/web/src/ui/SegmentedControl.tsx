interface Props<Name> {
  label: string;
  names: readonly Name[];
  selected: Name;
  onSelect: (name: Name) => void;
}

/** A row of toggle buttons, one for each of `names`, with `selected` pressed. */
export function SegmentedControl<Name extends string>({ label, names, selected, onSelect }: Props<Name>) {
  return (
    <div className="segmented-control" role="group" aria-label={label}>
      {names.map((name) => (
        <button key={name} type="button" aria-pressed={name === selected} onClick={() => onSelect(name)}>
          {name}
        </button>
      ))}
    </div>
  );
}

// Where an operator runs, in the order of `PLACES` in deploying.py.
export const PLACES = [
  { words: "on the NPU", color: "var(--tl-series-3)" },
  { words: "on the CPU", color: "var(--tl-series-1)" },
  { words: "left to the CPU", color: "var(--tl-series-2)" },
  { words: "silently wrong", color: "var(--tl-series-4)" },
  { words: "will not run", color: "var(--tl-bad)" },
];

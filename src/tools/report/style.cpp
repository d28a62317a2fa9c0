#include "tools/report/sections.h"

namespace isotrain {
namespace {

// A colour is a class that sets --c, which swatches, bars, lines and tasks all read.
constexpr const char* kStyle = R"css(
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1a2230; --soft: #5d6879;
  --rule: #e3e7ed; --wash: #f1f3f6; --good: #0f7b4f; --bad: #c22f3a; --unsure: #9a6500; }
@media (prefers-color-scheme: dark) {
  :root { --page: #0f131a; --card: #181e28; --ink: #e6eaf1; --soft: #9aa5b6; --rule: #2a3341;
    --wash: #212936; --good: #4cc790; --bad: #ff7f88; --unsure: #e6b450; }
}
.c0, .compute, .forward, .weight { --c: #3572d6; }
.c1, .communication, .activation { --c: #ee8420; }
.c2, .backward, .gradient { --c: #16977a; }
.c3 { --c: #dc4463; }
.c4, .optimizer { --c: #8a5cd6; }
.c5, .workspace { --c: #d9b310; }
.c6, .host, .deferred { --c: #2bb5d8; }
.c7 { --c: #9c6b4a; }
.c8, .input { --c: #e584c8; }
.c9 { --c: #6f9a1f; }
.none, .bubble, .overhead { --c: #aab3c1; }
.measured, .shared { --c: var(--ink); }
.good { --c: var(--good); }
.bad { --c: var(--bad); }
.unsure { --c: var(--unsure); }
.plain { --c: var(--soft); }

* { box-sizing: border-box; print-color-adjust: exact; }
body { max-width: 1220px; margin: 0 auto; padding: 28px 20px; background: var(--page);
  color: var(--ink); font: 14px/1.45 Inter, system-ui, sans-serif; overflow-wrap: anywhere; }
h1, h2, h3, h4, p, figure, dl, dd { margin: 0; }
h1 { font-size: 26px; letter-spacing: -.02em; }
h2 { font-size: 17px; letter-spacing: -.01em; }
h3 { margin: 14px 0 6px; font-size: 14px; }
h4 { margin: 6px 0; font-size: 12px; font-weight: 400; }
b, h1, h2, h3, figcaption { font-weight: 600; }
b, dd, .name { unicode-bidi: isolate; }
code { font: 12px ui-monospace, "DejaVu Sans Mono", monospace; }
small, h4, th, dt, footer, .brand, .facts, .lead, .legend { color: var(--soft); }
small { font-size: 12px; font-weight: 400; }
footer { margin-top: 16px; font-size: 12px; }
.brand { font-size: 11px; font-weight: 600; letter-spacing: .09em; text-transform: uppercase; }
.facts, .legend { display: flex; flex-wrap: wrap; gap: 2px 18px; }
.facts b { color: var(--ink); font-weight: 500; }
.lead { margin: 2px 0 10px; font-size: 13px; }
.legend { margin-bottom: 8px; font-size: 12px; cursor: default; }

section, .verdict { margin-top: 14px; padding: 16px 20px; border: 1px solid var(--rule);
  border-radius: 10px; background: var(--card); break-inside: avoid; }
@media (min-width: 2200px) {
  body { max-width: 2420px; }
  main { columns: 2; column-gap: 14px; }
  section, .verdict { display: inline-block; width: 100%; vertical-align: top; }
}
.verdict { border-left: 5px solid var(--c); }
.verdict h2 { color: var(--c); font-size: 20px; }
.verdict.plain h2 { color: var(--ink); }
.verdict p { margin-top: 4px; }

.scroll { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 6px 8px; text-align: left; white-space: nowrap; }
th { font-size: 12px; font-weight: 500; }
td { border-top: 1px solid var(--rule); }
th:first-child, td:first-child { padding-left: 0; }
th:last-child, td:last-child { padding-right: 0; }
.r { text-align: right; }
.w { width: 100%; min-width: 130px; }
.summary th, .summary td { padding: 2px 12px 2px 0; border: 0; white-space: normal; vertical-align: top; }
.summary th { width: 6em; white-space: nowrap; }
.name { display: inline-flex; align-items: baseline; font-weight: 500; }
.name span, .prose, .aside { width: max-content; max-width: 300px; white-space: normal; }
.prose, .aside { display: block; }
.aside { margin-left: 16px; }
.swatch { display: inline-block; flex: none; width: 10px; height: 10px; margin-right: 6px;
  border-radius: 3px; background: var(--c); }
.badge { padding: 1px 9px; border: 1px solid; border-radius: 10px; color: var(--c); font-size: 12px;
  font-weight: 500; }
.bar { display: flex; height: 12px; }
.bar i { background: var(--c); }
.bar + .bar { height: 4px; margin-top: 2px; }
.gauge { display: inline-flex; align-items: center; }
.gauge .bar { width: 56px; height: 6px; background: var(--wash); }
.gauge .bar + span { min-width: 70px; }

details { padding: 7px 0; border-top: 1px solid var(--rule); }
summary { cursor: pointer; font-size: 13px; }
dl { columns: 250px; column-gap: 28px; margin-top: 8px; font-size: 12px; }
dl div { display: flex; justify-content: space-between; gap: 12px; break-inside: avoid; }
dt { flex: none; }
dd { text-align: right; }

.charts { display: grid; grid-template-columns: 1fr 1fr; gap: 12px 28px; margin-top: 12px; }
@media (max-width: 760px) { .charts { grid-template-columns: 1fr; } }
figure p { margin-top: 6px; }
svg { display: block; width: 100%; }
svg text { fill: var(--soft); font-size: 11px; }
.end { text-anchor: end; }
.middle { text-anchor: middle; }
.grid { stroke: var(--rule); }
.axis { stroke: var(--soft); stroke-width: .6; }
.line { fill: none; stroke: var(--c); stroke-width: 2; stroke-linejoin: round; }
.range { stroke: var(--c); opacity: .16; }
.dot { fill: var(--c); stroke: var(--card); stroke-width: 1.2; }
.reading { fill: var(--ink); opacity: 0; }
.reading:hover { opacity: .07; }
.timeline { min-width: 760px; }
.track { fill: var(--wash); }
.task { fill: var(--c); stroke: var(--card); stroke-width: .6; }
.transfers { stroke: var(--c); stroke-width: 3; }
svg .on-task { fill: #fff; text-anchor: middle; pointer-events: none; }
#curves:has(.legend span:hover) :is(.line, .dot, .range) { opacity: .08; }
)css";

}  // namespace

Html style_sheet() {
  Html style = Html::trusted(kStyle);
  // Pointing at a run's key brings out its curves.
  for (int i = 0; i < kMostCurves; ++i) {
    style += markup(
        "#curves:has(.legend span.key-c{0}:hover) .c{0}:is(.line, .dot) "
        "{{ opacity: 1; stroke-dasharray: none; }}\n",
        i);
  }
  return style;
}

}  // namespace isotrain

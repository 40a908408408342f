"""Corrections to optuna-dashboard's script, made as it is served.

Each prevents a wrong plot or a false message that no stored value can prevent.

Its plots are drawn in the browser, so the server cannot correct them. The script is
minified, and its names change with each release: the dependency is pinned to one.
"""

from functools import cache
from importlib.resources import files

from tuner.core.errors import Failure

# Trials in a contour, and intermediate values of each state. With a thousand, the tab freezes.
MAX_POINTS, MAX_CURVES = 100, 50

# Each maps a unique substring of the script to its replacement.
_PLOT_PATCHES = {
    # The contour took its points from all trials and its scores from the complete ones. They are
    # now sorted worst first, so that the best shows where several share a point.
    "const s=hb(a,r),l=hb(a,n),c=s.indices": (
        'const sign="minimize"===e.directions[t]?-1:1;'
        "o.splice(0,o.length,...o"
        ".filter(trial=>[r,n].every(axis=>trial.params.some(p=>p.name===axis.name)))"
        ".sort((x,y)=>sign*(x.values[t]-y.values[t]))"
        f".filter((_,i,all)=>(all.length-1-i)%Math.ceil(all.length/{MAX_POINTS})===0));"
        "const s=hb(o,r),l=hb(o,n),c=s.indices"
    ),
    "return o&&!i?(0,r.jsx)(SE,": "return t&&o&&!i?(0,r.jsx)(SE,",
    # The contour and the rank plot dropped trials in which a parameter is 0.
    "?.param_internal_value||null),o=": "?.param_internal_value??null),o=",
    "if(s.values[r]&&l.values[r]&&e.values)": "if(e.values)",
    "if(n&&i&&e.values){s.push(n)": "if(null!==n&&null!==i&&e.values){s.push(n)",
    # Where trials share a point of the rank plot, the best goes on top, as in the contour.
    "a.isCat&&!o.isCat?h.sort(": (
        'h.sort((x,y)=>("minimize"===e.directions[t]?-1:1)*(x.color-y.color));'
        "a.isCat&&!o.isCat?h.sort("
    ),
    # The best score so far rose across pruned trials, as if they had improved on it.
    "name:`Best Value of $": 'line:{shape:"hv"},name:`Best Value of $',
    # The largest importance's label was clipped at the plot's edge.
    'textposition:"outside"': 'textposition:"outside",cliponaxis:!1',
    # The history had no pruned trials. They are drawn at their last intermediate value.
    "trials:S[t],directions:": (
        'trials:S[t],pruned:e.trials.filter(trial=>(i??y)&&"Pruned"===trial.state'
        "&&trial.intermediate_values.length),directions:"
    ),
    "l.push(...u),nv.react(gb,": (
        "l.push(...u),0===t.getObjectiveId()&&l.push(...e.map(({pruned})=>({x:pruned.map(s),"
        "y:pruned.map(trial=>trial.intermediate_values.reduce((p,q)=>p.step>q.step?p:q).value),"
        'name:"Pruned",mode:"markers",marker:{size:a,symbol:"x",color:"#999999"},'
        "text:pruned.map(trial=>pb(trial))}))),nv.react(gb,"
    ),
    # A pruned trial has a curve but no value.
    '"Pruned"===e.state&&e.values&&e.values.length>0||"Running"===e.state)': (
        '"Pruned"===e.state||"Running"===e.state).reverse().filter(function({state}){'
        f"return(this[state]=(this[state]??0)+1)<={MAX_CURVES}}},{{}}).reverse()"
    ),
}
_PAGE_PATCHES = {
    # SQLite gives a deleted study's id to the next one, whose trials were added to the old ones.
    "e.getStudyDetail(r,n).then(e=>{": (
        "e.getStudyDetail(r,n).then(e=>{"
        "if(n>0&&!Object.is(+i[r].datetime_start,+e.datetime_start))return location.reload();"
    ),
    # A deletion or a saved note is answered with no body, which was taken for a failure.
    "const t=yield e.json();if(!e.ok)": "const t=204===e.status?{}:yield e.json();if(!e.ok)",
}
_RENAME_PATCHES = {
    # A click within half a second of typing sent the name as it was before: often empty.
    "onChange:e=>{p(e)},delay:500,": "onChange:e=>{p(e)},delay:0,",
    # A rename was reported as a deletion, and a refusal without its reason.
    "n(a),t(`Success to delete a study (id=${i})`": "n(a),t(`Renamed the study`",
    "t(`Failed to rename study (id=${i})`": "t(e.message",
}


@cache
def build_patched_script() -> bytes:
    script = (files("optuna_dashboard") / "public" / "bundle.js").read_text(encoding="utf-8")
    for old, new in (_PLOT_PATCHES | _PAGE_PATCHES | _RENAME_PATCHES).items():
        if script.count(old) != 1:
            raise Failure(
                "This is not the optuna-dashboard that tuner corrects, so its plots may be wrong. "
                "Install tuner again, to get the version that it asks for."
            )
        script = script.replace(old, new)
    return script.encode()

// Package uitest drives the dashboard in headless Chromium and Firefox, against real nodes. It is a module of its own
// so that coordd does not depend on a browser driver.
package uitest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/coordd/coordd/internal/harness"
	"github.com/coordd/coordd/internal/testing/harnesstest"
)

func TestMain(m *testing.M) {
	// The harness builds from the module that it runs in.
	if err := os.Chdir("../../../.."); err != nil {
		panic(err)
	}
	harnesstest.Main(m)
}

// watchFaults runs before the page's own scripts.
const watchFaults = `window.faults = [];
	addEventListener("error", (e) => faults.push(e.message ?? "a file did not load"), true);
	addEventListener("unhandledrejection", (e) => faults.push(String(e.reason)));
	addEventListener("securitypolicyviolation", (e) => faults.push(e.violatedDirective));`

// browser is what the tests need of Chromium and Firefox. Its input is the browser's own, and not a script's.
type browser interface {
	navigate(url string)
	// evaluate awaits an expression that gives a string.
	evaluate(expression string) (string, error)
	resize(width, height int)
	// tap touches a point of the window.
	tap(x, y int)
	// press takes characters, with "\t" for Tab and "\r" for Enter.
	press(keys string)
	screenshot() []byte
}

type tab struct {
	browser
	t *testing.T
	c *harnesstest.Cluster
}

// program finds a browser, which the variable may name.
func program(t *testing.T, variable, name string) string {
	path, err := exec.LookPath(cmp.Or(os.Getenv(variable), name))
	if err != nil {
		t.Fatalf("%v; install %s, or set %s to its path", err, name, variable)
	}
	return path
}

// printed waits for a whole line of the process that ends with the pattern, and returns the match.
func printed(c *harnesstest.Cluster, p *harness.Process, pattern string) string {
	var match []string
	c.Must(harness.Until(c.Ctx, p.Name+" to print "+pattern, func() (bool, error) {
		if !p.Running() {
			return false, fmt.Errorf("%s has exited: %s", p.Name, p.Tail(5))
		}
		match = regexp.MustCompile("(" + pattern + ")\n").FindStringSubmatch(p.Log())
		return match != nil, nil
	}))
	return match[1]
}

// run calls a JavaScript function with the arguments, and returns its result as a string. Any script error of the
// page fails the test.
func (b tab) run(function string, args ...any) string {
	b.t.Helper()
	list, err := json.Marshal(append([]any{}, args...))
	b.c.Must(err)
	result, err := b.evaluate(fmt.Sprintf(`(async () => {
		if (window.faults?.length) throw new Error(faults.join("; "));
		return String(await (%s)(...%s));
	})()`, function, list))
	b.c.Must(err)
	return result
}

// await waits until the text of the selected elements matches.
func (b tab) await(selector, pattern string) {
	b.t.Helper()
	var text string
	err := harness.Until(b.c.Ctx, selector+" to match "+pattern, func() (bool, error) {
		text = b.run(
			`(s) => [...document.querySelectorAll(s)].map((e) => e.innerText ?? e.textContent).join("\n")`,
			selector,
		)
		return regexp.MustCompile(pattern).MatchString(text), nil
	})
	if err != nil {
		b.t.Fatalf("%v; the text was %q", err, text)
	}
}

// touch scrolls to the first selected element whose text starts so, and taps it. The focus goes there first, which
// makes the page keep the element in its place.
func (b tab) touch(selector, text string) {
	b.t.Helper()
	b.await(selector, "(?m)^"+regexp.QuoteMeta(text))
	var x, y int
	_, err := fmt.Sscan(b.run(`(selector, text) => {
		const element = [...document.querySelectorAll(selector)].find((e) => e.textContent.startsWith(text));
		element.focus();
		element.scrollIntoView({ block: "center" });
		const { left, top } = element.getBoundingClientRect();
		return Math.round(left + 10) + " " + Math.round(top + 10);
	}`, selector, text), &x, &y)
	b.c.Must(err)
	b.tap(x, y)
}

// shoot saves the window under bin/screenshots.
func (b tab) shoot(name string) {
	dir := filepath.Join("bin", "screenshots")
	b.c.Must(os.MkdirAll(dir, 0o755))
	b.c.Must(os.WriteFile(filepath.Join(dir, name+".png"), b.screenshot(), 0o644))
}

// checkLooks fails the test if the page is wider than the window, or if any text is small or lacks the contrast
// that WCAG AA asks for, in the light or the dark scheme.
func (b tab) checkLooks() {
	b.t.Helper()
	if problems := b.run(`() => {
		const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
		const luminance = (colours) => {
			for (canvas.fillStyle of colours) canvas.fillRect(0, 0, 1, 1);
			const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => v / 255)
				.map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
			return 0.2126 * r + 0.7152 * g + 0.0722 * b;
		};
		const behind = (e) => (e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : []);
		const root = document.documentElement, problems = [], pages = new Set();
		if (root.scrollWidth > root.clientWidth) problems.push("the page is " + root.scrollWidth + " px wide");
		for (root.style.colorScheme of ["light", "dark"]) {
			pages.add(luminance(behind(document.body)));
			for (const e of document.body.querySelectorAll("*")) {
				if (!e.checkVisibility() || ![...e.childNodes].some((n) => n.data?.trim())) continue;
				const style = getComputedStyle(e), back = behind(e), ink = e instanceof SVGElement ? style.fill : style.color;
				const [dark, light] = [luminance(back), luminance([...back, ink])].sort((a, b) => a - b);
				const contrast = (light + 0.05) / (dark + 0.05), scale = e.getScreenCTM?.().a ?? 1;
				if (contrast < 4.5 || parseFloat(style.fontSize) * scale < 12) {
					problems.push([e.textContent, root.style.colorScheme, contrast.toFixed(2), style.fontSize].join(" "));
				}
			}
		}
		root.style.colorScheme = "";
		return [...problems, ...(pages.size === 2 ? [] : ["both schemes look the same"])].join("\n");
	}`); problems != "" {
		b.t.Errorf("the page is hard to read:\n%s", problems)
	}
}

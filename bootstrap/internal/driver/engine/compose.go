package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"

	"example.com/bootstrap/bootstrap/fault"
)

const maxOverrideBytes = 1 << 20

// Load merges the Compose file at overridePath, if there is one, over base and returns the services
// sorted by name. Relative paths start at the override's directory. Nothing is taken from the
// environment, and "$$" is a literal "$". Whatever the drivers can't honour is a usage error that
// names every such service and key.
func Load(ctx context.Context, base []byte, overridePath string) ([]Container, error) {
	dir, err := filepath.Abs(filepath.Dir(overridePath))
	if err != nil {
		return nil, fmt.Errorf("locate %s: %w", overridePath, err)
	}
	details := types.ConfigDetails{
		WorkingDir:  dir,
		ConfigFiles: []types.ConfigFile{{Filename: "compose.yaml", Content: base}},
		Environment: types.Mapping{},
	}
	blamed := "compose.yaml"
	switch override, err := readOverride(overridePath); {
	case err == nil:
		details.ConfigFiles = append(details.ConfigFiles, types.ConfigFile{Filename: overridePath, Content: override})
		blamed = overridePath
	case !errors.Is(err, fs.ErrNotExist):
		return nil, fault.Usage(fault.WithHint(err, "make %s a readable Compose file, or remove it", overridePath))
	}
	containers, err := load(ctx, details)
	if err != nil {
		return nil, fault.Usage(fault.WithHint(fmt.Errorf("%s: %w", blamed, err),
			"correct %s; docs/running.md lists the keys that both engines honour", blamed))
	}
	return containers, nil
}

func readOverride(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxOverrideBytes {
		return nil, fmt.Errorf("%s is not a regular file of at most 1 MiB", path)
	}
	return os.ReadFile(path)
}

func load(ctx context.Context, details types.ConfigDetails) ([]Container, error) {
	configure := func(o *loader.Options) {
		o.SetProjectName("bootstrap", true)
		o.Profiles = []string{"*"}
		o.Interpolate.Substitute = substitute
		// These leave the model with just the keys that were written, for refusedKeys to judge.
		o.SkipInclude, o.SkipExtends, o.SkipNormalization = true, true, true
		// convert makes the checks that apply, and reports them all at once.
		o.SkipConsistencyCheck = true
		// Compiling Compose's schema takes longer than the rest, and only a user's file needs it.
		o.SkipValidation = len(details.ConfigFiles) == 1
	}
	model, err := loader.LoadModelWithContext(ctx, details, configure)
	if err != nil {
		return nil, err
	}
	problems := refusedKeys(model)
	project, err := loader.ModelToProject(model, loader.ToOptions(&details, []func(*loader.Options){configure}), details)
	if err != nil {
		return nil, errors.Join(append(problems, err)...)
	}
	var containers []Container
	for _, name := range project.ServiceNames() {
		c, errs := convert(name, project.Services[name])
		containers, problems = append(containers, c), append(problems, errs...)
	}
	return containers, errors.Join(problems...)
}

// substitute refuses a variable that has no default, which Compose would silently make empty. The
// error leaves the text out, since it may be a password with a "$" in it.
func substitute(text string, lookup template.Mapping) (string, error) {
	refusal := errors.New(`variables are not taken from the environment; write "$$" for a literal "$"`)
	for _, v := range template.ExtractVariables(map[string]any{"": text}, template.DefaultPattern) {
		if v.DefaultValue == "" {
			return "", refusal
		}
	}
	result, err := template.SubstituteWithOptions(text, lookup, template.WithoutLogging)
	if err != nil {
		return "", refusal
	}
	return result, nil
}

// honoured lists the keys allowed at each place in the model. Being an allow-list, it also refuses
// the keys that Compose gains later.
func honoured(place string) []string {
	switch place {
	case "project":
		return []string{"name", "services", "version"}
	case "service":
		return []string{
			"cap_add", "cap_drop", "command", "cpu_shares", "cpus", "entrypoint", "env_file", "environment",
			"image", "labels", "mem_limit", "network_mode", "oom_score_adj", "pid", "privileged", "profiles",
			"read_only", "restart", "security_opt", "stop_grace_period", "tmpfs", "ulimits", "user", "volumes",
			"working_dir",
		}
	case "volume":
		// A named volume's own options are left to convert, which refuses the volume as a whole.
		return []string{"bind", "read_only", "source", "target", "tmpfs", "type", "volume"}
	case "bind":
		return []string{"create_host_path", "propagation"}
	default:
		return nil
	}
}

// refusedKeys works on compose-go's untyped model because the typed one can't tell a key that is
// absent from one that is set to its zero value.
func refusedKeys(model map[string]any) []error {
	var problems []error
	check := func(node any, place, prefix string) map[string]any {
		keys, _ := node.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if !strings.HasPrefix(key, "x-") && !slices.Contains(honoured(place), key) {
				problems = append(problems, fmt.Errorf("%s%s: not supported", prefix, key))
			}
		}
		return keys
	}
	services, _ := check(model, "project", "")["services"].(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(services)) {
		prefix := "service " + name + ": "
		volumes, _ := check(services[name], "service", prefix)["volumes"].([]any)
		for _, volume := range volumes {
			check(check(volume, "volume", prefix+"volumes.")["bind"], "bind", prefix+"volumes.bind.")
		}
	}
	return problems
}

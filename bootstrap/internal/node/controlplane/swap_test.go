package controlplane

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

const podText = "kind: Pod\nmetadata: {name: a, annotations: {own: kept}}\nspec: {priority: 2000001000, containers: [{name: a, args: ['1', 'yes']}]}\n"

func (s swap) onDisk() string {
	text, _ := os.ReadFile(s.path) // No test expects an empty one.
	return string(text)
}

func TestTheFinalManifestComesWhenTheOldPodHasEnded(t *testing.T) {
	for endsAfter, want := range map[time.Duration]time.Duration{time.Second: time.Second + settlesIn, time.Hour: endsWithin} {
		synctest.Test(t, func(t *testing.T) {
			s := swap{filepath.Join(t.TempDir(), "a.yaml"), []byte(podText), t.TempDir()}
			var interim, final corev1.Pod
			if err := s.begin(); err != nil || yaml.UnmarshalStrict([]byte(s.onDisk()), &interim) != nil || yaml.Unmarshal(s.text, &final) != nil {
				t.Fatalf("%v, with\n%s", err, s.onDisk())
			}
			marked := interim.Annotations[interimAnnotation] != ""
			if delete(interim.Annotations, interimAnnotation); !marked || !reflect.DeepEqual(interim, final) {
				t.Errorf("the interim manifest differs in more or less than its annotation:\n%s", s.onDisk())
			}
			defer time.AfterFunc(endsAfter-time.Millisecond, func() { _ = os.Remove(s.cgroup) }).Stop()
			began := time.Now()
			if err := finishSwaps(t.Context(), []swap{s}); err != nil || s.onDisk() != podText || time.Since(began) != want {
				t.Errorf("%v after %s, want %s, with\n%s", err, time.Since(began), want, s.onDisk())
			}
		})
	}
}

func TestAManifestIsWrittenOnceIfAnInterimOneIsOfNoUse(t *testing.T) {
	for what, s := range map[string]swap{
		"no pod runs":   {text: []byte(podText)},
		"it is damaged": {text: []byte("kind: [Pod"), cgroup: t.TempDir()},
	} {
		s.path = filepath.Join(t.TempDir(), "a.yaml")
		if err := s.begin(); err != nil || s.onDisk() != string(s.text) {
			t.Errorf("%s: %v, with\n%s", what, err, s.onDisk())
		}
	}
}

package kube

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestADrainWaitsForCoreDNSUntilAnotherPodHasItsQueries(t *testing.T) {
	endpoint := func(uid types.UID, ready, terminating bool) discoveryv1.Endpoint {
		return discoveryv1.Endpoint{TargetRef: &corev1.ObjectReference{UID: uid}, Conditions: discoveryv1.EndpointConditions{Ready: &ready, Terminating: &terminating}}
	}
	pods := []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{UID: "app"}}, {ObjectMeta: metav1.ObjectMeta{UID: "dns", Labels: map[string]string{"k8s-app": "kube-dns"}}}}
	for what, c := range map[string]struct {
		endpoints []discoveryv1.Endpoint
		left      int
	}{
		"another pod is ready":         {[]discoveryv1.Endpoint{endpoint("dns", false, true), endpoint("other", true, false)}, 1},
		"the Service has not followed": {[]discoveryv1.Endpoint{endpoint("dns", true, false), endpoint("other", true, false)}, 2},
		"no other pod is ready":        {[]discoveryv1.Endpoint{endpoint("dns", false, true), endpoint("other", false, false)}, 2},
	} {
		api := answering(t, map[string]any{
			"/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices": discoveryv1.EndpointSliceList{Items: []discoveryv1.EndpointSlice{{Endpoints: c.endpoints}}},
		})
		if left := api.WithoutRetiredDNS(t.Context(), slices.Clone(pods)); len(left) != c.left || left[0].UID != "app" {
			t.Errorf("%s: it waits for %v", what, left)
		}
	}
	if left := answering(t, nil).WithoutRetiredDNS(t.Context(), slices.Clone(pods)); len(left) != 2 {
		t.Errorf("without an answer, it waits for %v", left)
	}
}

import { create } from "zustand";
import { persist } from "zustand/middleware";

/** User preferences, persisted in localStorage. */
export const usePreferences = create(
  persist(() => ({ split: false, notifications: false }), { name: "interlock.preferences" }),
);

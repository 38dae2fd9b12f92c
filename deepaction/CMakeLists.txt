# The engine is installed as a package beside the modules, as Slicer does with its own DICOMLib.
deepaction_files(scripts "*.py")
deepaction_files(resources "models/*.npz" "recipes/*.toml" "slicer_support/Resources/*.ui")

slicerMacroBuildScriptedModule(
  NAME DeepActionEngine
  SCRIPTS ${scripts}
  RESOURCES ${resources}
  WITH_SUBDIR
  )
